"""The Ray Train job: placing workers, joining them into a team, and bringing their progress and errors home."""

import ipaddress
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import timedelta
from functools import partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Empty, Queue

from sentbank.bank.errors import SentbankError
from sentbank.train.events import Event, show

if TYPE_CHECKING:
    from sentbank.train.team import Team

_RESTARTS = 2
_PATIENCE_SECONDS = 60
_COLLECTIVE_TIMEOUT = timedelta(minutes=30)


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs.


class _OwnProcessGroup(BackendConfig):
    """In place of Ray's TorchConfig, whose rendezvous listens on every interface, even for one worker."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


def available_workers(workers: int | None) -> ray.train.ScalingConfig:
    return place_workers([node["Resources"] for node in ray.nodes() if node["Alive"]], workers)


def run_job(work: Callable[["Team"], None], scaling: ray.train.ScalingConfig) -> None:
    """Run `work` on every worker of a connected Ray. If one dies, all start again, so `work` should resume."""
    # Results go to the run's own folder, so Ray's storage holds only the notes of its controller, on this node.
    with _events_on_stderr(scaling) as events, TemporaryDirectory(prefix="sentbank-") as notes, _own_errors():
        DataParallelTrainer(
            partial(_work_in_team, work, events, scaling),
            backend_config=_OwnProcessGroup(),
            scaling_config=scaling,
            run_config=ray.train.RunConfig(
                name="sentbank", storage_path=notes, failure_config=ray.train.FailureConfig(max_failures=_RESTARTS)
            ),
        ).fit()


def place_workers(nodes: Sequence[dict[str, float]], workers: int | None) -> ray.train.ScalingConfig:
    """A GPU for each worker if there are GPUs, or else as many CPUs as each can have. No worker spans nodes."""
    resource = "GPU" if any(node.get("GPU", 0) >= 1 for node in nodes) else "CPU"
    sizes = [int(node.get(resource, 0)) for node in nodes]
    workers = workers or (sum(sizes) if resource == "GPU" else 1)
    if workers > sum(sizes):
        raise SentbankError(
            f"Training needs a {resource} for each of {workers} workers, and Ray has {sum(sizes)}. "
            "Lower --workers, or add nodes."
        )
    if resource == "GPU":
        return ray.train.ScalingConfig(num_workers=workers, use_gpu=True)
    cpus = max(cpus for cpus in range(1, max(sizes) + 1) if sum(size // cpus for size in sizes) >= workers)
    return ray.train.ScalingConfig(num_workers=workers, resources_per_worker={"CPU": cpus})


def _work_in_team(work: Callable[["Team"], None], events: Queue, scaling: ray.train.ScalingConfig) -> None:
    # Imported here, so that Ray's controller, which loads this module, starts without torch.
    import torch
    from ray.train.torch import get_device

    from sentbank.train.team import Team

    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size(), get_device(), events.put)
    if scaling.use_gpu:
        torch.cuda.set_device(team.device)
    else:
        torch.set_num_threads(scaling.resources_per_worker["CPU"])
    if team.size > 1:
        _join_process_group(team)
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
def _events_on_stderr(scaling: ray.train.ScalingConfig) -> Iterator[Queue]:
    """A queue whose events this process draws. Workers' own output never reaches the user."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    events = Queue(actor_options={"num_cpus": 0, "label_selector": here})

    def arrivals() -> Iterator[Event]:
        with suppress(ray.exceptions.RayError):
            try:
                event = events.get(timeout=_PATIENCE_SECONDS)
            except Empty:
                yield f"Still waiting for training to start. It needs {scaling.total_resources} to be free in Ray."
                event = events.get()
            while event is not None:
                yield event
                event = events.get()

    drawing = threading.Thread(target=show, args=(arrivals(),), daemon=True)
    drawing.start()
    try:
        yield events
    finally:
        events.put(None)
        drawing.join()
        events.shutdown(force=True)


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
        reason = str(causes[0] if causes else error).strip().partition("\n")[0]
        raise SentbankError(
            f"Training failed {_RESTARTS + 1} times ({reason}). Finished stages are kept. If memory ran out, "
            "lower --batch-size or --max-tokens, then run the command again."
        ) from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
