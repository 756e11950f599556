"""Recipes as Ray Jobs."""

import asyncio
import logging
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from fsspec.asyn import get_loop, sync
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from sentbank.bank.errors import SentbankError, first_line
from sentbank.bank.progress import notice
from sentbank.bank.urls import Location, is_http, public_name
from sentbank.recipes.files import beside, is_relative, read_recipe, write_recipe
from sentbank.recipes.results import Job

_USUAL_ADDRESS = "http://127.0.0.1:8265"
_ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
_MAX_SENT_BYTES = 100 << 20
_RECIPE = "recipe.yaml"
_POLL_SECONDS = 0.5


def pack(recipe_file: Location, folder: Path) -> None:
    """Write the recipe to `folder` with the task files that it names by relative paths, and nothing else."""
    copies: dict[str, str] = {}

    def on_the_cluster(path: str) -> str:
        # In Azure's URLs, what looks like a user is the container.
        if public_name(path) != path and not re.match(r"abfss?://[\w-]+@", path):
            raise SentbankError(
                f"The URL {public_name(path)} has a password or a query, which the cluster would store with the job. "
                "Give its nodes the credentials instead."
            )
        if is_relative(path):
            raise SentbankError(f"The cluster cannot see {path}. Give a URL that all nodes share, such as s3://….")
        return path

    def sent_along(path: str) -> str:
        if not is_relative(path) or "://" in (path := beside(recipe_file, path)):
            return on_the_cluster(path)
        if not Path(path).is_file():
            raise SentbankError(f"{path} does not exist, or is not a file.")
        return copies.setdefault(path, f"tasks/{len(copies)}/{Path(path).name}")

    write_recipe(read_recipe(recipe_file).relocated(on_the_cluster, sent_along), folder / _RECIPE)
    if sum(Path(path).stat().st_size for path in copies) > _MAX_SENT_BYTES:
        raise SentbankError(f"The task files hold more than {_MAX_SENT_BYTES >> 20} MiB. Put them on shared storage.")
    for path, copy in copies.items():
        (folder / copy).parent.mkdir(parents=True)
        shutil.copyfile(path, folder / copy)


class Jobs:
    """The jobs of the cluster whose dashboard is at `address`."""

    def __init__(self, address: str | None) -> None:
        given = (os.environ.get(name, "") for name in _ADDRESS_VARIABLES)
        self._address = address or next(filter(is_http, given), _USUAL_ADDRESS)
        if not is_http(self._address) or public_name(self._address) != self._address:
            raise SentbankError(f"--address should be the URL of Ray's dashboard, such as {_USUAL_ADDRESS}.")

    def submit(self, recipe: Location) -> str:
        with TemporaryDirectory(prefix="sentbank-") as folder:
            pack(recipe, Path(folder))
            with self._client() as client:
                return client.submit_job(
                    entrypoint=f"python -m sentbank run {_RECIPE}",
                    submission_id=f"sentbank-{secrets.token_hex(4)}",
                    runtime_env={"working_dir": folder},
                )

    def status(self, job: str) -> Job:
        with self._client(job) as client:
            about = client.get_job_info(job)
            status, reason = about.status.value.lower(), (about.message or "").partition(", last available logs")[0]
        if status == "failed":
            reason = next((line for line in about.message.splitlines() if line.startswith("error: ")), reason)
        return Job(id=job, status=status, reason=reason if status in ("pending", "failed") else "")

    def follow(self, job: str) -> None:
        """Copy its log to stderr, from the start until it has ended."""
        notice(str(self.status(job)))
        try:
            with self._client(job) as client:
                sync(get_loop(), _copy_log, client, job)  # On a loop of its own, since a notebook has one running.
        except KeyboardInterrupt:
            notice(f"The job goes on. `sentbank submit --stop {job}` stops it.")
            raise

    def stop(self, job: str) -> None:
        with self._client(job) as client:
            client.stop_job(job)

    @contextmanager
    def _client(self, job: str = "") -> Iterator[JobSubmissionClient]:
        for chatty in ("dashboard_sdk", "job.sdk"):
            logging.getLogger(f"ray.dashboard.modules.{chatty}").setLevel(logging.ERROR)
        logging.getLogger("ray").setLevel(logging.ERROR)
        try:
            with _variable(_ADDRESS_VARIABLES[0], self._address):  # Ray's client lets these overrule its argument.
                client = JobSubmissionClient(self._address)
            yield client
        except AuthenticationError:
            raise SentbankError(
                f"There is no token for a Ray cluster at {self._address}, or it is the wrong one. Check --address, and "
                "set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH; or RAY_AUTH_MODE=disabled for a cluster that has none. "
                "Without a cluster, use `sentbank run`."
            ) from None
        except (OSError, aiohttp.ClientError):
            raise SentbankError(
                f"Cannot reach Ray's dashboard at {self._address}. Check --address, or forward its port."
            ) from None
        except RuntimeError as error:
            if job and "status code 404" in str(error):
                raise SentbankError(f"Ray at {self._address} has no job {job!r}.") from None
            raise SentbankError(f"Ray at {self._address} refused: {first_line(error)}") from None


async def _copy_log(client: JobSubmissionClient, job: str) -> None:
    """Ray's stream stays open for seconds after a job has ended, so the last of the log is fetched instead."""
    copied = 0

    async def copy() -> None:
        nonlocal copied
        async for text in client.tail_job_logs(job):
            sys.stderr.write(text)
            copied += len(text)

    copying = asyncio.create_task(copy())
    try:
        while not (await asyncio.to_thread(client.get_job_status, job)).is_terminal():
            if (await asyncio.wait([copying], timeout=_POLL_SECONDS))[0]:
                copying.result()
                break
    finally:
        copying.cancel()
    sys.stderr.write((await asyncio.to_thread(client.get_job_logs, job))[copied:])


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = {name: os.environ[name]} if name in os.environ else {}
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update(before)
