"""A recipe's stages in order. Each skips what it has finished before."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath

from sentbank import api
from sentbank.api.models import bank_for_training
from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import notice
from sentbank.bank.sources import covers, list_files, source_name
from sentbank.bank.store import Store
from sentbank.bank.usage import Usage, measuring
from sentbank.cluster import connect
from sentbank.index.layout import Sizing
from sentbank.index.wanted import Wanted
from sentbank.recipes.results import RecipeResult
from sentbank.recipes.schema import Recipe
from sentbank.train.pipeline import Run
from sentbank.train.results import TrainResult
from sentbank.train.run_folder import READABLE_AS_CORPUS


def run_recipe(recipe: Recipe, address: str | None, *, check: bool) -> RecipeResult:
    runs, bank = _checked_runs(recipe), Store(recipe.bank).url
    if check:
        if recipe.ingest:
            list_files(recipe.ingest.sources, Store(recipe.bank))
        return RecipeResult(bank=bank, tasks={}, usage=[])
    usage: list[Usage] = []
    stage = partial(_stage, usage)
    try:
        if recipe.ingest:
            with stage("ingest"):
                notice(str(api.ingest(recipe.bank, **recipe.ingest.options, address=address)))
        # A recipe that only trains leaves an indexed bank alone, which may then be read-only.
        if recipe.ingest or "index" in recipe.options or not api.info(recipe.bank).index:
            with stage("index"):
                notice(str(api.index(recipe.bank, **recipe.index.options, address=address)))
        about = api.info(recipe.bank)
        tasks = _train(recipe.bank, about.version, runs, address, usage) if runs else {}
    finally:
        if summary := _closing_summary(usage):
            notice(summary)
    return RecipeResult(bank=bank, version=about.version, sentences=about.sentences, tasks=tasks, usage=usage)


def _checked_runs(recipe: Recipe) -> dict[str, Run]:
    """What would otherwise fail only after hours of ingest."""
    Sizing.given(recipe.index.factory, recipe.index.memory)
    runs = {}
    for task in recipe.tasks:
        with _about(task):
            _require_apart(recipe, out := f"{str(recipe.out).rstrip('/')}/{task}")
            runs[task] = Run(recipe.settings(task), out)
    if recipe.index.encoder:
        Wanted.named(recipe.index.encoder)
    return runs


def _require_apart(recipe: Recipe, out: str) -> None:
    """Results in a source would be ingested by the next run, and upkeep of either would remove files of the other."""
    folder, bank = (PurePosixPath(Store(url).url) for url in (out, recipe.bank))
    if folder.is_relative_to(bank) or bank.is_relative_to(folder):
        raise SentbankError(f"Its folder {Store(out).url} overlaps the bank. Choose another `out`.")
    for source in recipe.ingest.sources if recipe.ingest else ():
        if any(covers(source_name(source), f"{source_name(out)}/{name}") for name in READABLE_AS_CORPUS):
            raise SentbankError(f"Its folder {Store(out).url} lies in a source of the corpus. Choose another `out`.")


def _train(
    location: str, version: int, runs: dict[str, Run], address: str | None, usage: list[Usage]
) -> dict[str, TrainResult]:
    """A task that fails does not stop the others."""
    bank, plans, results = bank_for_training(location, version, address), {}, {}
    failures: dict[str, Exception] = {}

    @contextmanager
    def attempting(task: str) -> Iterator[None]:
        try:
            yield
        except (SentbankError, OSError) as error:
            failures[task] = error

    with _stage(usage, "retrieve"), bank.held:
        for task, run in runs.items():
            notice(f"Task {task}")
            with attempting(task):
                if unfinished := run.retrieve(bank):
                    plans[task] = unfinished
    if plans:
        connect(address)
        from sentbank.train.side_by_side import train_side_by_side

        usage += train_side_by_side(runs, plans, failures)
    for task in [task for task in runs if task not in failures]:
        with attempting(task):
            results[task] = runs[task].finish()
    for task, error in failures.items():
        with _about(task if len(failures) == 1 else f"{task} (and {len(failures) - 1} more)"):
            raise error
    return results


@contextmanager
def _stage(usage: list[Usage], name: str) -> Iterator[None]:
    with measuring(name) as measured:
        yield
    usage.append(measured)


@contextmanager
def _about(task: str) -> Iterator[None]:
    try:
        yield
    except (SentbankError, OSError) as error:
        raise SentbankError(f"Task {task}: {error}") from error


def _closing_summary(usage: list[Usage]) -> str:
    """Of the stages that had work to do."""
    worked = [stage for stage in usage if any(step.done for step in stage.steps)]
    if len(worked) < 2:
        return "".join(map(str, worked))
    longest = max(worked, key=lambda stage: stage.seconds)
    return "\n".join([*map(str, worked), f"The longest stage was {longest.stage}."])
