"""Device selection. GPU initialisation and compilation take 1 to 2 seconds, so they overlap reading the corpus."""

import logging
import math
from concurrent.futures import Future

from cbow_gpu.engines import cuda, limits, selection
from cbow_gpu.engines.schedule import Schedule, estimate_work_per_token
from cbow_gpu.parallel.cluster import Cluster
from cbow_gpu.runtime.backend import CPU, Backend, select_backend
from cbow_gpu.runtime.threads import start_in_background
from cbow_gpu.settings.schema import Run, Settings

log = logging.getLogger(__name__)


class DeviceSelector:
    def __init__(self, run: Run, cluster: Cluster, estimated_settings: Settings, estimated_token_count: int) -> None:
        """Start initialising a GPU in the background if `run` is expected to use one.

        The prediction is based on `estimated_settings` and `estimated_token_count`. This process's local rank in
        `cluster` selects the GPU, unless `run.device` has an index.
        """
        self._run, self._cluster = run, cluster
        self._startup: Future[Backend] | None = None
        work_per_token = estimate_work_per_token(estimated_settings, limits.ESTIMATED_VOCABULARY_SIZE)
        if self._find_cpu_reason(estimated_settings, estimated_token_count, work_per_token) is None:
            self._startup = start_in_background(self._start_backend, estimated_settings)

    def check_startup(self) -> None:
        """Raise if the requested GPU has failed to initialise, so that reading the corpus stops early."""
        if self._startup and self._startup.done():
            self._startup.result()

    def select_backend(self, schedule: Schedule) -> Backend:
        """Return the backend for `schedule`, which has the actual corpus size and settings."""
        token_count = sum(self._cluster.allgather(len(schedule.ids))) * schedule.kept_fraction
        if reason := self._find_cpu_reason(schedule.settings, token_count, schedule.work_per_token):
            if self._run.device == "auto":
                log.info("Using the CPU: %s.", reason)
            return CPU
        return self._startup.result() if self._startup else self._start_backend(schedule.settings)

    def _find_cpu_reason(self, settings: Settings, token_count: float, work_per_token: float) -> str | None:
        run = self._run
        if run.device != "auto" or run.warps:
            return "--device cpu was requested" if run.device == "cpu" else None
        if run.deterministic and not selection.find_fused_conflict(settings, run, "cpu"):
            return "with --deterministic, it is the faster device"
        if token_count * work_per_token * settings.epochs < limits.MIN_GPU_WORK:
            return "the job is too small to benefit from a GPU"
        if work_per_token * (settings.batch_size or math.inf) < limits.MIN_GPU_BATCH_WORK:
            return f"--batch-size {settings.batch_size} is too small to benefit from a GPU"
        return None

    def _start_backend(self, settings: Settings) -> Backend:
        is_fused = not selection.find_fused_conflict(settings, self._run, "cuda")
        needs_blas = not is_fused or self._run.validation is not None
        backend = select_backend(self._run.device, self._cluster.local_rank, needs_blas)
        if backend is not CPU and is_fused:
            with backend.activate_device():
                cuda.precompile_kernels(backend, settings)
        return backend
