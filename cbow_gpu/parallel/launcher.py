"""Detection of an MPI launcher from environment variables, without loading MPI."""

import os
from contextlib import suppress
from typing import NamedTuple

MPI_ENV_VARIABLE = "CBOW_GPU_MPI"  # if 0, each process trains independently, regardless of the launcher

_SIZE_VARIABLES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
_RANK_VARIABLES = "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "MV2_COMM_WORLD_RANK", "PMI_ID", "SLURM_PROCID"
_UNKNOWN_SIZE_VARIABLES = "PMI_PORT", "PMIX_NAMESPACE"


class LaunchInfo(NamedTuple):
    rank: int
    min_size: int  # a lower bound: only MPI reports the exact size


def detect_launch() -> LaunchInfo | None:
    """Return this process's rank and the job's minimum size, or None if it is not part of a multi-process job."""
    rank, size = _read_env_integer(_RANK_VARIABLES) or 0, _read_env_integer(_SIZE_VARIABLES)
    has_launcher = size is not None or any(name in os.environ for name in _UNKNOWN_SIZE_VARIABLES)
    if not has_launcher or size == 1 or os.environ.get(MPI_ENV_VARIABLE) == "0":
        return None
    return None if _is_child_of_rank() else LaunchInfo(rank, size or rank + 1)


def get_launch_rank() -> int:
    return launch.rank if (launch := detect_launch()) else 0


def _read_env_integer(names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), None)


def _is_child_of_rank() -> bool:
    """Return whether an ancestor process with the same rank variables has loaded libmpi.

    A child inherits those variables, and would abort if it initialised MPI as that rank. A wrapper does not load MPI.
    """
    import psutil

    rank_variables = {name: os.environ.get(name) for name in _RANK_VARIABLES}
    with suppress(psutil.Error, AttributeError):  # not every platform exposes another process's memory maps
        for parent in psutil.Process().parents():
            if rank_variables != {name: parent.environ().get(name) for name in _RANK_VARIABLES}:
                break
            if any("libmpi" in mapping.path for mapping in parent.memory_maps()):
                return True
    return False
