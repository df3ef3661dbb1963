"""The launch command of the local MPI jobs in the scripts and tests."""

import sys
from pathlib import Path

MPIEXEC = Path(sys.executable).with_name("mpiexec")


def build_mpiexec_command(rank_count: int) -> list[str]:
    """Return the command prefix that starts `rank_count` ranks with pip's MPICH, on shared memory and loopback only."""
    loopback = "-launcher", "fork", "-iface", "lo", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1"
    return ["env", "UCX_TLS=self,sm", "MPIR_CVAR_CH4_NETMOD=ucx", str(MPIEXEC), *loopback, "-n", str(rank_count)]
