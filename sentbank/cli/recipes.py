"""The commands that run a whole job from a file."""

from typing import Annotated

import typer

from sentbank.cli import options
from sentbank.cli.options import Address, Json, option

_RECIPE = typer.Argument(metavar="RECIPE.yaml", help="The bank, its sources, its index, and the tasks to train.")


def run(
    recipe: Annotated[str, _RECIPE],
    check: Annotated[bool, option("Only check the recipe, its sources, task files and models.", "--check")] = False,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Ingest, index and train as a recipe says, skipping what is finished."""
    options.run("run", locals())


def submit(
    recipe: Annotated[str | None, _RECIPE] = None,
    detach: Annotated[bool, option("Print the job's id, and do not wait.", "--detach")] = False,
    follow: Annotated[str | None, option("Print this job's log until it ends.", metavar="JOB")] = None,
    status: Annotated[str | None, option("Say how this job stands.", metavar="JOB")] = None,
    stop: Annotated[str | None, option("Stop this job. Its finished work is kept.", metavar="JOB")] = None,
    address: Annotated[str | None, option("Ray's dashboard.  [default: http://127.0.0.1:8265]", metavar="URL")] = None,
    as_json: Json = False,
) -> None:
    """Run a recipe on a cluster as a Ray Job; or follow, ask about or stop one."""
    job = options.run("submit", locals())
    if job.status in ("failed", "stopped") and not (status or stop):
        raise typer.Exit(1)
