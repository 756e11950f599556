"""The Ray Train job: starting workers, joining them into a team, and bringing their progress and errors home."""

import ipaddress
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2._internal.execution.callback import ControllerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Empty, Queue

from sentbank.bank.errors import SentbankError, first_line
from sentbank.bank.nodes import count_lost_nodes, possible, present
from sentbank.bank.progress import notice
from sentbank.train.crews import Capacity, Crew
from sentbank.train.events import Assembled, Event, show

if TYPE_CHECKING:
    from sentbank.train.team import Team

_RESTARTS = 2
_PATIENCE_SECONDS = 90
_COLLECTIVE_TIMEOUT = timedelta(minutes=30)


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs.


class _OwnProcessGroup(BackendConfig):
    """In place of Ray's TorchConfig, whose rendezvous listens on every interface, even for one worker."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


class _Introduce(ControllerCallback):
    """Ray Train keeps its controller to itself, and stops it only on Ctrl-C in the main thread."""

    def __init__(self, events: Queue) -> None:
        self._events = events

    def after_controller_start(self, train_run_context: Any) -> None:
        self._events.put(ray.get_runtime_context().current_actor)


def capacity_now() -> Capacity:
    resource = "GPU" if sum(possible("GPU")) else "CPU"
    return Capacity(resource, present(resource), possible(resource))


class Job:
    """Runs `work` on every worker of a connected Ray. If one dies, all start again, so `work` should resume.

    The job is one of `among` that share the cluster. `label` goes before what it prints.
    """

    def __init__(self, work: Callable[["Team"], None], workers: int | None, among: int = 1, label: str = "") -> None:
        self._work, self._workers, self._among, self._label = work, workers, among, label
        self._controller: Any = None
        self._is_stopped = self._is_aborted = False

    def run(self) -> None:
        with _own_errors():
            while not self._is_stopped:
                capacity, lost_before = capacity_now(), count_lost_nodes()
                crew = capacity.crew_for_now(self._workers, self._among)
                self._controller, self._is_aborted = None, False
                try:
                    self._fit(crew, elastic=len(capacity.possible) > 1)
                    return
                except ray.exceptions.RayActorError:
                    if not self._is_aborted:
                        raise
                except ray.train.TrainingFailedError as error:
                    # The crew may have been cut to fit nodes that are gone. Nodes that leave are not the job's fault.
                    if isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError):
                        notice(f"{self._label}Training is waiting for room in Ray for {crew}.")
                    elif count_lost_nodes() == lost_before:
                        raise

    def stop(self) -> None:
        """From another thread than the one in `run`."""
        self._is_stopped = True
        self._abort()

    def _abort(self) -> None:
        if self._controller:
            self._is_aborted = True
            self._controller.abort.remote()

    def _fit(self, crew: Crew, *, elastic: bool) -> None:
        """An `elastic` job makes do with the workers that it can get, and takes more later."""
        scaling = ray.train.ScalingConfig(
            num_workers=(1, crew.workers) if elastic and crew.workers > 1 else crew.workers,
            use_gpu=crew.resource == "GPU",
            resources_per_worker={crew.resource: crew.each},
        )
        failures = ray.train.FailureConfig(max_failures=_RESTARTS, controller_failure_limit=0)

        # Results go to the run's own folder, so Ray's storage holds only the notes of its controller, on this node.
        with self._events_on_stderr(crew) as events, TemporaryDirectory(prefix="sentbank-") as notes:
            config = ray.train.RunConfig(
                name="sentbank", storage_path=notes, failure_config=failures, callbacks=[_Introduce(events)]
            )
            work = partial(_work_in_team, self._work, events, crew)
            DataParallelTrainer(
                work, backend_config=_OwnProcessGroup(), scaling_config=scaling, run_config=config
            ).fit()

    @contextmanager
    def _events_on_stderr(self, crew: Crew) -> Iterator[Queue]:
        """A queue whose events this process draws. Workers' own output never reaches the user."""
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        events = Queue(actor_options={"num_cpus": 0, "label_selector": here})
        drawing = threading.Thread(
            target=copy_context().run, args=(show, self._arrivals(events, crew), self._label), daemon=True
        )
        drawing.start()
        try:
            yield events
        finally:
            events.put(None)
            drawing.join()
            events.shutdown(force=True)

    def _arrivals(self, events: Queue, crew: Crew) -> Iterator[Event]:
        has_started = False
        with suppress(ray.exceptions.RayError):
            while True:
                try:
                    event = events.get(timeout=_PATIENCE_SECONDS)
                except Empty:
                    if max(possible(crew.resource)) < crew.each:  # Ray would let an elastic job wait for ever.
                        self._abort()
                    elif not has_started or max(present(crew.resource)) < crew.each:
                        yield f"Training is waiting for room in Ray for {crew}."
                    continue
                if event is None:
                    return
                if isinstance(event, ray.actor.ActorHandle):
                    self._controller = event
                    if self._is_stopped:
                        self._abort()
                else:
                    has_started = True
                    yield event


def _work_in_team(work: Callable[["Team"], None], events: Queue, crew: Crew) -> None:
    # Imported here, so that Ray's controller, which loads this module, starts without torch.
    import torch
    from ray.train.torch import get_device

    from sentbank.train.team import Team

    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size(), get_device(), events.put)
    if crew.resource == "GPU":
        torch.cuda.set_device(team.device)
    else:
        torch.set_num_threads(crew.each)
    if team.size > 1:
        _join_process_group(team)
    team.tell(Assembled(team.size, on_gpus=crew.resource == "GPU"))
    work(team)
    if team.size > 1:
        torch.distributed.destroy_process_group()


def _join_process_group(team: "Team") -> None:
    """Meet on the address that Ray gave the first worker's node, which for embedded Ray is loopback."""
    import torch.distributed as dist

    host = ray.util.get_node_ip_address()
    family, *_, (ip, *_) = socket.getaddrinfo(host, None)[0]
    if ipaddress.ip_address(ip).is_loopback:
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    # Left to open its own socket, the store would listen on every interface.
    listener = socket.create_server((host, 0), family=family) if team.rank == 0 else None
    host, port = broadcast_from_rank_zero(listener.getsockname()[:2] if listener else None)
    store = dist.TCPStore(
        host, port, team.size, is_master=team.rank == 0, master_listen_fd=listener.detach() if listener else None
    )
    backend = "nccl" if team.device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=team.rank, world_size=team.size, timeout=_COLLECTIVE_TIMEOUT)


@contextmanager
def _own_errors() -> Iterator[None]:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        # Ray announces a worker's death on stdout, which is for results.
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit:
        # Ray Train answers Ctrl-C by stopping the workers and exiting as if all had gone well.
        raise KeyboardInterrupt from None
    except ray.train.WorkerGroupError as error:
        causes = list(error.worker_failures.values())
        for cause in causes:
            if isinstance(cause, SentbankError | OSError):
                raise cause from None
        reason = first_line(causes[0] if causes else error)
        raise SentbankError(
            f"Training failed {_RESTARTS + 1} times ({reason}). Finished stages are kept. If memory ran out, "
            "lower --batch-size or --max-tokens, then run the command again."
        ) from error
    except ray.train.ControllerError as error:
        cause = first_line(error.controller_failure)
        raise SentbankError(f"Ray could not start the training workers ({cause}). Finished stages are kept.") from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
