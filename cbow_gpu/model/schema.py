"""The schema of a model file's description and tensors, as docs/format.md specifies it.

The keys here belong to the file format, and never change. A renamed option or field keeps its key, through RENAMED.
A new one requires a new format version, and an entry in ADDED_SETTINGS or ADDED_RECORD_FIELDS with the value that
was in effect for older files.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import numpy as np

from cbow_gpu.corpus.subwords import SubwordIndex
from cbow_gpu.corpus.vocabulary import Vocabulary
from cbow_gpu.model import container
from cbow_gpu.model.record import EpochProgress, Record
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.settings.schema import OPTIONS, Origin, Settings

ADDED_SETTINGS: dict[str, Any] = {
    # In version 2
    "keep_case": False,
    "stop_words": (),
    "bad_bytes": "refuse",
    "spelling": False,
    "separator": "",
    # In version 3
    "lr_exponent": 0.0,
    "output_std": 0.0,
}
ADDED_RECORD_FIELDS: dict[str, Any] = {"vectors_edited": None}  # in version 3
VERSION_2_ITEMS_LR = 0.05  # the items recipe lowered it only for single-epoch runs

SETTING_KEYS = (
    *("recipe", "dim", "window", "epochs", "min_count", "tokenizer", "boundary", "encoding", "max_vocab", "unknown"),
    *("phrases", "phrase_threshold", "window_kind", "radius", "stride", "context", "position_dims", "subwords"),
    *("min_n", "max_n", "buckets", "head", "negatives", "ns_exponent", "vectors", "lr", "schedule", "sample"),
    *("optimizer", "batch_size", "gradient", "train_embeddings", "freeze", "seed", *ADDED_SETTINGS),
)
RECORD_KEYS = (
    *("tokens", "fingerprint", "origin", "device", "engine", "ranks", "train_seconds"),
    *("losses", "validation_losses", "setting_origins", *ADDED_RECORD_FIELDS),
)
EPOCH_KEYS = "step", "loss", "examples"  # the fields of EpochProgress, also stored under "record"
RENAMED = {"step": "block_count", "loss": "loss_sum", "examples": "example_count"}  # file key -> attribute name


@dataclass
class ModelContents:
    """The contents of a model file. For vectors imported from another tool, only words and `inputs` are present."""

    vocabulary: Vocabulary
    weights: Weights  # in a checkpoint, with the optimiser's state
    settings: Settings | None = None
    record: Record = field(default_factory=Record)
    epoch_progress: EpochProgress = field(default_factory=EpochProgress)
    subwords: SubwordIndex | None = None  # stored as the n-gram bucket of each row of the table `subwords`
    vectors: np.ndarray | None = None  # (V, D); None if identical to `inputs`, or not yet computed
    version: int = container.VERSION


def write_contents(path: Path, contents: ModelContents) -> None:
    container.write_container(path, *serialize_contents(contents))


def serialize_contents(contents: ModelContents) -> tuple[dict[str, Any], Weights]:
    """Return the description and the tensors that represent `contents`."""
    vocabulary = contents.vocabulary
    description = {
        "words": vocabulary.words,
        "phrases": vocabulary.phrases,
        "settings": serialize_settings(contents.settings) if contents.settings else None,
        "record": _get_stored_values(contents.record, RECORD_KEYS)
        | _get_stored_values(contents.epoch_progress, EPOCH_KEYS),
    }
    tensors = contents.weights | {
        "counts": vocabulary.counts,
        "earlier_counts": vocabulary.earlier_counts,
        "buckets": contents.subwords.buckets if contents.subwords else None,
        "vectors": contents.vectors,
    }
    return description, {name: tensor for name, tensor in tensors.items() if tensor is not None}


def read_contents(path: Path, vectors_only: bool = False) -> ModelContents:
    """Read the model file at `path`. With `vectors_only`, skip `inputs` and `outputs` if the file stores `vectors`."""
    skipped = {"inputs", "outputs"} if vectors_only else set()
    data = container.read_container(path, lambda names: set(names) - skipped if "vectors" in names else names)
    return deserialize_contents(path, *data)


def deserialize_contents(
    source: Path | str, version: int, description: dict[str, Any], weights: Weights
) -> ModelContents:
    """Return the contents that `description` and the tensors `weights` represent in format `version`.

    `source` identifies the file or pickle in error messages.
    """
    try:
        phrases = [(first, second) for first, second in description["phrases"]]
        vocabulary = Vocabulary(
            description["words"], weights.pop("counts"), phrases, weights.pop("earlier_counts", None)
        )
        buckets, vectors = weights.pop("buckets", None), weights.pop("vectors", None)
        if (row_count := len(weights["inputs"] if vectors is None else vectors)) != len(vocabulary):
            raise ValueError(f"the vector count, {row_count:,}, differs from the vocabulary size, {len(vocabulary):,}")
        if vectors is None and "outputs" not in weights:
            return ModelContents(vocabulary, weights, version=version)
        settings = deserialize_settings(source, description["settings"])
        subwords = None if buckets is None else SubwordIndex(buckets, settings)
        stored = {"setting_origins": _infer_origins(settings, description["record"])} | description["record"]
        record, epoch = (_get_field_values(ADDED_RECORD_FIELDS | stored, keys) for keys in (RECORD_KEYS, EPOCH_KEYS))
        return ModelContents(
            vocabulary, weights, settings, Record(**record), EpochProgress(**epoch), subwords, vectors, version
        )
    except (ValueError, TypeError, LookupError) as error:
        raise container.build_corruption_error(source, error) from error


def serialize_settings(settings: Settings) -> dict[str, Any]:
    return _get_stored_values(settings, SETTING_KEYS)


def deserialize_settings(source: Path | str, stored: dict[str, Any]) -> Settings:
    """Return the Settings for the file keys and values in `stored`. Errors name their `source`.

    The checksums have been verified, so an unknown key or value indicates a newer release, not corruption.
    """
    for key, value in stored.items():
        value_type = OPTIONS[RENAMED.get(key, key)].type if key in SETTING_KEYS else None
        if value_type is None or (get_origin(value_type) is Literal and value not in get_args(value_type)):
            raise container.build_version_error(source, f"the setting {key} = {value!r}")
    return Settings(
        **_get_field_values(ADDED_SETTINGS | stored | {"stop_words": tuple(stored.get("stop_words", ()))}, SETTING_KEYS)
    )


def _infer_origins(settings: Settings, record: dict[str, Any]) -> dict[str, Origin]:
    """Infer from `settings` and `record` the origins that inheritance needs. Format versions 1 and 2 lack them."""
    has_fitted_boundary = settings.boundary == record.get("fitting_boundary", "line")
    has_fitted_lr = settings.has_items and (
        settings.lr == VERSION_2_ITEMS_LR or (settings.epochs == 1 and settings.lr < VERSION_2_ITEMS_LR)
    )
    return {"boundary": "fitted" if has_fitted_boundary else "user", "lr": "fitted" if has_fitted_lr else "user"}


def _get_stored_values(instance: object, keys: Collection[str]) -> dict[str, Any]:
    """Map each of the file's `keys` to the value of the corresponding attribute of `instance`."""
    return {key: getattr(instance, RENAMED.get(key, key)) for key in keys}


def _get_field_values(stored: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Map the attribute name for each of the file's `keys` to that key's value in `stored`."""
    return {RENAMED.get(key, key): stored[key] for key in keys}
