"""The settings that specialise the fused step: an argument of the CPU kernel, and macros of the CUDA kernel."""

from typing import NamedTuple

from cbow_gpu.nn.windows import compute_stride_phase
from cbow_gpu.settings.schema import Settings


class KernelParams(NamedTuple):
    window: int
    slots: int
    min_context: int
    random_radius: bool
    skip_gram: bool
    stride: int
    phase: int
    exact: bool
    negatives: int  # 0 for hierarchical softmax

    @classmethod
    def from_settings(cls, settings: Settings) -> "KernelParams":
        return cls(
            window=settings.window,
            slots=settings.slot_count,
            min_context=settings.min_context,
            random_radius=settings.radius == "random",
            skip_gram=settings.window_kind == "skip-gram",
            stride=settings.stride,
            phase=compute_stride_phase(settings),
            exact=settings.gradient == "exact",
            negatives=settings.negatives if settings.head == "negative-sampling" else 0,
        )
