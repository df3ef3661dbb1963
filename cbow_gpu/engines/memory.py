"""Memory estimation, so that a run that would not fit is rejected before training starts."""

from cbow_gpu.engines import selection
from cbow_gpu.kernels.cuda import step as cuda
from cbow_gpu.nn.network import Network
from cbow_gpu.parallel.cluster import Cluster
from cbow_gpu.runtime.backend import CPU, Backend
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.schema import Run

ROW_OVERHEAD = 24  # floats, an approximate upper bound: a row's padding, its rates and their temporaries
BATCH_COPIES = 8  # of the rows that a batch touches: gathered, scaled, as gradients, and summed in 64 bits


def check_memory(network: Network, run: Run, cluster: Cluster) -> None:
    model_bytes = sum(4 * len(table.lr_scale) * (table.width + ROW_OVERHEAD) for table in network.tables.values())
    for backend, required in _estimate_required_bytes(network, run, cluster, model_bytes).items():
        if required > (available := backend.get_free_memory()):
            options = "--dim, --max-vocab" + ", --buckets" * network.settings.subwords
            raise CbowError(
                f"The model is {model_bytes / 1e9:.1f} GB ({len(network.counts):,} words, --dim "
                f"{network.settings.dim}) and training it needs {required / 1e9:.1f} GB of memory, but "
                f"{backend.name} has {available / 1e9:.1f} GB free. Lower {options}, or raise --min-count."
            )


def _estimate_required_bytes(network: Network, run: Run, cluster: Cluster, model_bytes: int) -> dict[Backend, float]:
    """Return the bytes that `run` requires on each backend to train `network`, whose tables take `model_bytes`.

    The host's total includes all ranks of `cluster` on this machine.
    """
    settings, backend = network.settings, network.backend
    # Adagrad's accumulators and `RankTable.base` each double the size.
    training_bytes = model_bytes * (2 if settings.optimizer == "adagrad" else 1) * (2 if cluster.size > 1 else 1)
    output_bytes = 1.5 * model_bytes  # a copy of the tables, and the final word vectors
    scratch_bytes = _estimate_scratch_bytes(network, run, cluster)
    if backend is not CPU:
        return {CPU: (training_bytes + output_bytes) * cluster.local_size, backend: training_bytes + scratch_bytes}
    replica_bytes = 2 * model_bytes * selection.count_lockstep_threads(settings, run, cluster)
    return {CPU: (training_bytes + replica_bytes + output_bytes + scratch_bytes) * cluster.local_size}


def _estimate_scratch_bytes(network: Network, run: Run, cluster: Cluster) -> float:
    """Return the bytes that a step of `run` requires on one rank of `cluster`, besides the tables of `network`."""
    settings, backend = network.settings, network.backend
    batch_floats = network.floats_per_example * selection.choose_held_out_batch_size(network) if run.validation else 0
    if selection.find_fused_conflict(settings, run, backend.device):
        batch_floats = max(batch_floats, network.floats_per_example * selection.choose_batch_size(network, cluster))
    elif backend is not CPU:
        return 4 * BATCH_COPIES * batch_floats + cuda.estimate_local_memory(backend, settings)
    return 4 * BATCH_COPIES * batch_floats
