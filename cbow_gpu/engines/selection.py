"""Selection of a run's engine, and of its number of threads, warps or examples in flight."""

import numpy as np

from cbow_gpu.engines import base, limits
from cbow_gpu.engines.array import ArrayEngine
from cbow_gpu.engines.cpu import CpuEngine, LockstepEngine
from cbow_gpu.engines.cuda import CudaEngine
from cbow_gpu.engines.ranks import RanksEngine
from cbow_gpu.engines.schedule import Schedule
from cbow_gpu.kernels.cuda import step as cuda
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.nn.heads import HEADS
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.windows import GROUP_SIZE, compute_context_size
from cbow_gpu.parallel.cluster import Cluster
from cbow_gpu.runtime.errors import OptionError
from cbow_gpu.settings.schema import Run, Settings


def find_fused_conflict(settings: Settings, run: Run, device: str) -> str | None:
    """Return the first option of `settings` or `run` that the fused engine does not support on `device`, or None."""
    on_gpu = device.startswith("cuda")
    has_too_many_positions = on_gpu and cuda.count_position_floats(settings) > cuda.MAX_POSITION_FLOATS
    conflicts = {
        "--engine array": run.engine == "array",
        f"--head {settings.head}": not HEADS[settings.head].has_fused_kernel,
        "--context concat": settings.context == "concat",
        f"--optimizer {settings.optimizer}": settings.optimizer != "sgd",
        "--batch-size": settings.batch_size is not None,
        "--report-every": run.report_every is not None,
        "--deterministic on a GPU": on_gpu and run.deterministic,
        f"more than {cuda.MAX_POSITION_FLOATS:,} position weights on a GPU": has_too_many_positions,
    }
    return next((name for name, applies in conflicts.items() if applies), None)


def check_engine(settings: Settings, run: Run, device: str) -> None:
    conflict = find_fused_conflict(settings, run, device)
    if run.engine == "fused" and conflict:
        raise OptionError(f"--engine fused is incompatible with {conflict}. Use --engine auto.")
    if run.warps and (conflict or device == "cpu"):
        raise OptionError(
            f"--warps has no effect {f'with {conflict}' if conflict else 'on the CPU'}, got {run.warps}. Remove it."
        )


def choose_thread_count(run: Run, cluster: Cluster) -> int:
    return run.threads or cluster.count_cores()


def count_lockstep_threads(settings: Settings, run: Run, cluster: Cluster) -> int:
    """Return the number of lockstep CPU threads, or 0 if `settings` and `run` do not select `LockstepEngine`.

    If `run.threads` is unset, the number depends on this process's cores in `cluster`.
    """
    threads = min(choose_thread_count(run, cluster), limits.MAX_LOCKSTEP_THREADS)
    return threads if run.deterministic and threads > 1 and not find_fused_conflict(settings, run, "cpu") else 0


def count_groups_in_flight(network: Network, cluster: Cluster) -> int:
    """Return the number of groups that each rank of `cluster` can train concurrently on `network`.

    A small vocabulary or corpus lowers the limit.
    """
    token_count = network.counts.sum() // cluster.size
    context_words = min(limits.MAX_CONTEXT_IN_FLIGHT, token_count / limits.TOKENS_PER_CONTEXT_IN_FLIGHT)
    example_count = context_words / max(compute_context_size(network.settings), limits.MIN_CONTEXT_SIZE)
    return max(1, int(min(example_count, np.count_nonzero(network.counts)) // GROUP_SIZE))


def choose_batch_size(network: Network, cluster: Cluster) -> int:
    """Return the array engine's batch size: that of `network.settings`, or else the limit per rank of `cluster`."""
    return network.settings.batch_size or count_groups_in_flight(network, cluster) * GROUP_SIZE


def choose_warp_count(network: Network, cluster: Cluster) -> int:
    """Return `count_groups_in_flight` for `network` and `cluster`, capped at the GPU's resident warps."""
    return min(count_groups_in_flight(network, cluster), cuda.count_resident_warps(network.backend))


def choose_held_out_batch_size(network: Network) -> int:
    """Return the number of examples per batch for evaluating `network` without training."""
    return max(
        limits.MIN_HELD_OUT_BATCH_SIZE, limits.HELD_OUT_FLOATS[network.backend.device] // network.floats_per_example
    )


def create_engine(network: Network, schedule: Schedule, weights: Weights, run: Run, cluster: Cluster) -> base.Engine:
    settings, backend = network.settings, network.backend
    engine: base.Engine
    if find_fused_conflict(settings, run, backend.device):
        engine = ArrayEngine(network, schedule, weights, choose_batch_size(network, cluster))
    elif backend.device == "cuda":
        engine = CudaEngine(network, schedule, weights, run.warps or choose_warp_count(network, cluster))
    elif threads := count_lockstep_threads(settings, run, cluster):
        engine = LockstepEngine(network, schedule, weights, threads)
    else:
        engine = CpuEngine(network, schedule, weights, choose_thread_count(run, cluster))
    return RanksEngine(engine, cluster, run.deterministic) if cluster.size > 1 else engine
