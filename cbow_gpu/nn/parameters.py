"""The specification of each weight table of a model: its shape, update frequencies and learning rate factors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cbow_gpu.nn.heads import HEADS
from cbow_gpu.nn.windows import compute_context_size
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.settings.schema import Settings

POSITION_LR_SCALE = 0.005  # every example trains the position weights, so they need a lower rate than words
MIN_LR_SCALE, MAX_LR_SCALE = 0.25, 2  # the bounds of a row's learning rate factor, under `lr_exponent`
_WINDOW_SETTINGS = "window", "window_kind"


@dataclass(frozen=True)
class ParameterSpec:
    width: int
    update_frequency: np.ndarray  # (rows,): the expected updates of each row per example
    lr_scale: np.ndarray  # (rows,) float32: multiplies the learning rate. 0 freezes the row
    gradient_scale: float = 1  # the fraction of an example's gradient that a row receives; below 1 if exact
    # The settings that must be unchanged for a warm start to reuse the rows. If None, they are never reused.
    depends_on: tuple[str, ...] | None = ()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lr_scale), self.width


def compute_lr_scales(frequency: np.ndarray, exponent: float) -> np.ndarray:
    """Return each row's learning rate factor, (f / g) ** -`exponent`, so that rare rows take larger steps.

    g is the geometric mean of the rows' `frequency` f, weighted by f.
    """
    log_frequency = np.log(np.maximum(frequency, np.finfo(np.float32).tiny))
    log_ratio = log_frequency - np.average(log_frequency, weights=frequency)
    return np.exp(-exponent * log_ratio).clip(MIN_LR_SCALE, MAX_LR_SCALE)


def describe_tables(
    settings: Settings, token_frequency: np.ndarray, output_frequency: np.ndarray, ngrams: Ragged | None
) -> dict[str, ParameterSpec]:
    """Return the specification of each table of a model with `settings` and `ngrams`, keyed by table name.

    `token_frequency` (V,) is each input word's relative frequency, and `output_frequency` the expected updates per
    example of each row of the head.
    """
    context_size = compute_context_size(settings)
    input_frequency = token_frequency * context_size
    gradient_scale = 1 / context_size if settings.gradient == "exact" else 1
    input_lr_scale = float(settings.train_embeddings)

    def create_spec(width: int, frequency: np.ndarray, lr_scale: float = 1, **fields: Any) -> ParameterSpec:
        lr_scales = lr_scale * compute_lr_scales(frequency, settings.lr_exponent)
        return ParameterSpec(width, frequency, lr_scales.astype(np.float32), **fields)

    hidden_size = settings.dim * (settings.slot_count if settings.context == "concat" else 1)
    head_settings = ("head", *(_WINDOW_SETTINGS if settings.context == "concat" else ()))
    head_dependencies = head_settings if HEADS[settings.head].has_target_rows else None  # new counts change the tree

    tables = {
        "inputs": create_spec(settings.dim, input_frequency, input_lr_scale, gradient_scale=gradient_scale),
        "outputs": create_spec(hidden_size, output_frequency, depends_on=head_dependencies),
    }
    if HEADS[settings.head].has_biases:
        tables["biases"] = create_spec(1, output_frequency, depends_on=head_dependencies)
    if ngrams:
        frequency = np.bincount(ngrams.values, np.repeat(input_frequency, ngrams.sizes))
        tables["subwords"] = create_spec(settings.dim, frequency, input_lr_scale, gradient_scale=gradient_scale)
    if settings.context == "positional":
        slot_frequency = np.full(settings.slot_count, token_frequency.sum())
        tables["positions"] = create_spec(
            settings.position_width,
            slot_frequency,
            POSITION_LR_SCALE,
            gradient_scale=gradient_scale,
            depends_on=_WINDOW_SETTINGS,
        )
    return tables
