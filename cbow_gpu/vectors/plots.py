"""Plots of loss curves and of word neighbourhoods. Requires matplotlib."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cbow_gpu.io import files
from cbow_gpu.io.keys import Key
from cbow_gpu.runtime.errors import CbowError, make_missing_extra_error
from cbow_gpu.vectors import search, writing
from cbow_gpu.vectors.similarities import Similarities

MAX_LABELS = 500
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 10}


def plot_loss_curves(curves: Mapping[str, Sequence[float]]) -> Any:
    """Return a figure with a line for each of `curves`, which maps a label to the loss of each epoch."""
    with _create_axes((7, 4)) as axes:
        for label, losses in curves.items():
            axes.plot(losses, label=label, marker="o" if len(losses) < 30 else None)
        axes.set(xlabel="epoch", ylabel="mean loss")
        axes.locator_params(axis="x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return axes.figure


def plot_word_map(vectors: Similarities, words: Sequence[Key], topn: int) -> Any:
    """Return a scatter plot of `words` and the `topn` neighbours of each in `vectors`, with one colour per word."""
    if not 0 < len(words) * (topn + 1) <= MAX_LABELS:
        raise CbowError(
            f"A plot must have 1 to {MAX_LABELS} labels, got {len(words):,} word(s) with {topn} neighbours each. "
            "Pass fewer words or a lower topn."
        )
    keys = [vectors.index_to_key[vectors.get_index(word)] if vectors.has_index_for(word) else word for word in words]
    groups = {key: group for group, key in enumerate(keys)}
    for group, ranking in enumerate(vectors.most_similar_batch(keys, topn=topn)):
        groups = {key: group for key, _ in ranking} | groups
    labels = [str(key) if str(key).isprintable() else repr(key) for key in groups]
    points = _compute_layout(search.normalize_rows(vectors[list(groups)]), np.array(list(map(len, labels))))
    with _create_axes((9, 6)) as axes:
        axes.scatter(*points.T, s=12, c=[f"C{group}" for group in groups.values()])
        for (key, group), label, point in zip(groups.items(), labels, points, strict=True):
            style = {"color": f"C{group}", "weight": "bold" if key in keys else "normal"}
            axes.annotate(label, point, (0, 4), textcoords="offset points", ha="center", **style)
        axes.set_axis_off()
    return axes.figure


def save_figure(figure: Any, path: Path, force: bool) -> None:
    """Write `figure` to `path`, a .png or .svg file. `force` allows replacing an existing file."""
    writing.check_output(path, (".png", ".svg"), force)
    from matplotlib import rc_context

    with rc_context(_STYLE), files.write_atomically(path) as temporary:
        figure.savefig(temporary, bbox_inches="tight")


def _compute_layout(units: np.ndarray, label_lengths: np.ndarray) -> np.ndarray:
    """Return 2-D points (N, 2) that approximate the distances between the unit vectors `units` (N, D).

    The points are then separated so that labels of `label_lengths` (N,) characters do not overlap.
    """
    centred = np.pad(units - units.mean(axis=0), ((0, 1), (0, 2)))  # so that there are always two components
    points = (centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T)[:-1]
    points = points + np.random.default_rng(0).normal(0, 1e-3, points.shape)
    target_distances = (1 - units @ units.T).clip(0) ** 2  # squaring contracts the distances between neighbours
    for _ in range(200):  # stress majorisation (SMACOF)
        offsets = points[:, None] - points
        points = ((target_distances / (np.linalg.norm(offsets, axis=2) + 1e-9))[:, :, None] * offsets).mean(axis=1)
    points = (points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-9)
    spacing = np.stack(np.broadcast_arrays(0.0065 * (label_lengths[:, None] + label_lengths) + 0.01, 0.05), axis=2)
    for _ in range(200):  # separate overlapping labels
        offsets = points[:, None] - points
        overlap = (1 - np.abs(offsets) / spacing).min(axis=2, keepdims=True).clip(0)
        points += 0.25 * (overlap * np.sign(offsets) * [0.02, 0.05]).sum(axis=1)
    return points


@contextmanager
def _create_axes(size: tuple[float, float]) -> Iterator[Any]:
    """Yield the axes of a new figure of `size` inches, with _STYLE applied."""
    try:
        from matplotlib import figure, rc_context
    except ImportError as error:
        raise make_missing_extra_error("Plots need", "matplotlib", "plot") from error

    class Figure(figure.Figure):
        def _repr_png_(self) -> bytes:  # lets a notebook display the figure without initialising pyplot
            self.savefig(buffer := io.BytesIO(), format="png", bbox_inches="tight")
            return buffer.getvalue()

    with rc_context(_STYLE):
        yield Figure(size, dpi=110).add_subplot()
