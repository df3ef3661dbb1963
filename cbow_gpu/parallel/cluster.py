"""Collective operations over the processes of a run: a single process, or the ranks of an MPI job."""

import logging
import os
import stat
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from cbow_gpu.parallel.launcher import MPI_ENV_VARIABLE, LaunchInfo, detect_launch
from cbow_gpu.runtime import machine
from cbow_gpu.runtime.errors import CbowError, make_missing_extra_error

log = logging.getLogger(__name__)

POLL_INTERVAL = 3e-4  # seconds between tests of a pending request: MPI's blocking wait would spin on a core
FAILURE_TIMEOUT = 3.0  # seconds to wait for the other ranks to report the same error

_DISABLE_MPI_HINT = f"To train each process independently, set {MPI_ENV_VARIABLE}=0."


class Cluster:
    """A cluster of a single process, whose collective operations are trivial."""

    rank = local_rank = 0
    size = local_size = 1
    _local_affinities: list[set[int]] | None = None  # the allowed cores of each rank on this machine

    def count_cores(self) -> int:
        """Return this process's quota of the cores that it shares with the other local ranks."""
        return machine.count_usable_cores(self._local_affinities)

    def allgather(self, value: Any) -> list[Any]:
        """Return every rank's `value`, in rank order, on every rank."""
        return [value]

    def allreduce(self, array: np.ndarray) -> None:
        """Replace the host `array` in place by its sum over the ranks."""

    def start_allreduce(self, array: np.ndarray) -> Callable[[], object]:
        """Start an asynchronous `allreduce` of `array`. Call the returned wait function before any other method."""
        return lambda: None

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raise on all ranks if the body raises a CbowError on any rank. The body must not communicate."""
        yield

    def signal_failure(self) -> None:
        """Report an error on this rank, so that no other rank blocks on it indefinitely."""


class MpiCluster(Cluster):
    def __init__(self, launch: LaunchInfo) -> None:
        self._mpi = mpi = _initialize_mpi()
        from mpi4py.util import pkl5

        self.rank, self.size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
        if self.size < launch.min_size:
            raise CbowError(
                f"The launcher started at least {launch.min_size} processes, but MPI_COMM_WORLD has size {self.size}. "
                "With srun, pass --mpi=pmix or --mpi=pmi2; otherwise check that mpi4py uses the launcher's MPI "
                f"library. {_DISABLE_MPI_HINT}"
            )
        # pkl5 supports messages over 2 GB.
        self._world, self._failure_communicator = pkl5.Intracomm(mpi.COMM_WORLD.Dup()), mpi.COMM_WORLD.Dup()
        local = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_rank, self.local_size = local.rank, local.size
        self._local_affinities = local.allgather(machine.get_allowed_cores())
        local.Free()
        if (
            "OMPI_COMM_WORLD_SIZE" in os.environ
            and self.count_cores() == 1
            and 2 * self.local_size < (os.cpu_count() or 1)
        ):
            log.info("Open MPI has bound each rank to one core. To use all cores, pass --bind-to none to mpirun.")
        self._executor = ThreadPoolExecutor(1) if mpi.Query_thread() >= mpi.THREAD_SERIALIZED else None

    def allgather(self, value: Any) -> list[Any]:
        return self._world.allgather(value)

    def allreduce(self, array: np.ndarray) -> None:
        self._world.Allreduce(self._mpi.IN_PLACE, array)

    def start_allreduce(self, array: np.ndarray) -> Callable[[], object]:
        request = self._world.Iallreduce(self._mpi.IN_PLACE, array)
        if self._executor is None:
            return request.Wait
        is_awaited = False

        def poll_request() -> None:  # MPI makes progress only inside MPI calls
            while not is_awaited and not request.Test():
                time.sleep(POLL_INTERVAL)

        def wait_for_request() -> None:
            nonlocal is_awaited
            is_awaited = True
            polling.result()
            request.Wait()

        polling = self._executor.submit(poll_request)
        return wait_for_request

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        local_error = None
        try:
            yield
        except CbowError as error:
            local_error = error
        errors = self.allgather(local_error)
        if local_error and all(errors):
            raise local_error
        for rank, rank_error in enumerate(errors):
            if rank_error:
                raise type(rank_error)(f"In rank {rank}: {rank_error}" if rank else str(rank_error)) from local_error

    def signal_failure(self) -> None:
        from mpi4py.run import set_abort_status

        all_failed, deadline = self._failure_communicator.Ibarrier(), time.monotonic() + FAILURE_TIMEOUT
        while not all_failed.Test():
            if time.monotonic() > deadline:
                set_abort_status(1)  # at exit, abort the job instead of waiting in MPI_Finalize
                return
            time.sleep(POLL_INTERVAL)


def get_cluster() -> Cluster:
    return _create_cluster(os.getpid())


@cache
def _create_cluster(pid: int) -> Cluster:
    """Create the cluster, cached by `pid` so that a forked child does not use its parent's communicators."""
    launch = detect_launch()
    if launch is None or (launch.min_size == 1 and not find_spec("mpi4py")):  # any higher rank raises an error
        return Cluster()
    return MpiCluster(launch)


def _initialize_mpi() -> Any:
    descriptor = os.environ.get("PMI_FD", "")
    if descriptor.isdecimal() and not _is_open_socket(int(descriptor)):
        raise CbowError(
            f"The parent process has closed PMI_FD={descriptor}, the socket to the MPI launcher. {_DISABLE_MPI_HINT}"
        )
    try:
        from mpi4py import MPI
    except ImportError as error:
        cause = make_missing_extra_error("A job of multiple processes needs", "mpi4py", "mpi")
        raise CbowError(f"{cause}. {_DISABLE_MPI_HINT}") from error
    except RuntimeError as error:
        raise CbowError(
            f"mpi4py cannot load an MPI library ({str(error).splitlines()[0]}). {_DISABLE_MPI_HINT}"
        ) from error
    return MPI


def _is_open_socket(descriptor: int) -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    except OSError:
        return False
