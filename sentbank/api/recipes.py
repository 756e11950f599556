"""The functions that run a whole job from a file."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from sentbank.bank.errors import SentbankError
from sentbank.bank.urls import Location

if TYPE_CHECKING:
    from sentbank.recipes.results import Job, RecipeResult


def run(recipe: Location, *, check: bool = False, address: str | None = None) -> RecipeResult:
    """Ingest, index and train as a YAML file says, skipping what is finished. Tasks and seeds run side by side.

    With `check`, the recipe, its sources, its task files and its models are only checked.
    """
    from sentbank.recipes.files import beside, read_recipe

    located = read_recipe(recipe).relocated(partial(beside, recipe))
    from sentbank.recipes.running import run_recipe

    return run_recipe(located, address, check=check)


def submit(
    recipe: Location | None = None,
    *,
    detach: bool = False,
    follow: str | None = None,
    status: str | None = None,
    stop: str | None = None,
    address: str | None = None,
) -> Job:
    """Send a recipe to a cluster as a Ray Job and, unless `detach`, copy its log to stderr until it ends.

    `follow`, `status` and `stop` take an earlier job's id instead. `address` is the URL of Ray's dashboard.
    """
    if sum(map(bool, (recipe, follow, status, stop))) != 1 or (detach and not recipe):
        raise SentbankError("Give a recipe, or one of --follow, --status and --stop with a job's id.")
    from sentbank.recipes.jobs import Jobs

    jobs = Jobs(address)
    job = jobs.submit(recipe) if recipe else str(follow or status or stop)
    if stop:
        jobs.stop(job)
    elif not (detach or status):
        jobs.follow(job)
    return jobs.status(job)
