"""Loading the pickles of release 0.2.0, which name its internal classes and hold their attributes.

Each object is converted to the state that `cbow_gpu.restore` takes, in format version 2. All attribute names here are
those of 0.2.0, so they must never be renamed.

This module is aliased as each of REMOVED_MODULES. The pickles also name these classes, only as attribute containers:
corpus.subwords.SubwordIndex, corpus.tokenizers.Tokenizer, corpus.vocabulary.Vocabulary, model.record.Record and
settings.schema.Settings. If one of those modules is moved, add its old name to REMOVED_MODULES. Finally,
model.model.Model and model.loading.VectorFile must remain importable, and pass their state to `migrate_model`.
"""

from importlib import import_module
from typing import Any

VERSION = 2
REMOVED_MODULES = (
    "cbow_gpu.corpus.queries",  # QueryReader
    "cbow_gpu.model.publishing",  # UnseenWords
    "cbow_gpu.vectors.alignment",  # Rotated
    "cbow_gpu.vectors.formats.fasttext",  # _Table
    "cbow_gpu.vectors.storage",  # Matrix
    "cbow_gpu.vectors.vectors",  # Vectors
)


class _Attributes:
    """A container for a pickled object's attributes. The bound methods `spelling` and `unseen` unpickle as itself."""

    spelling = unseen = property(lambda self: self)


def __getattr__(name: str) -> Any:
    """Return the replacement for the class `name` of a removed module."""
    if not name.lstrip("_")[:1].isupper():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return {"Vectors": _migrate_vectors, "Matrix": lambda values: values}.get(name, _Attributes)


def migrate_model(attributes: dict[str, Any]) -> Any:
    """Return the Model or VectorFile that had the instance `attributes` in release 0.2.0."""
    state = {"vectors": attributes.get("vectors"), "path": attributes["path"]}
    if "settings" not in attributes:
        return _restore_object("vector-file", state | {"reader": _migrate_reader(attributes["reader"])})
    vocabulary = vars(attributes["vocabulary"])
    description = {
        "words": vocabulary["words"],
        "phrases": vocabulary["phrases"],
        "settings": vars(attributes["settings"]),
        "record": vars(attributes["record"]) | {"step": 0, "loss": 0.0, "examples": 0},
    }
    tensors = attributes["weights"] | {
        "counts": vocabulary["counts"],
        "earlier_counts": vocabulary["earlier_counts"],
        "buckets": attributes["subwords"] and vars(attributes["subwords"])["buckets"],
        "vectors": attributes["stored_vectors"],
    }
    return _restore_object("model", state | {"description": description, "tensors": tensors})


def _migrate_vectors(keys: Any, matrix: Any, reader: Any, composer: Any, counts: Any) -> Any:
    state = {"reader": _migrate_reader(reader), "composer": composer and _migrate_composer(vars(composer))}
    return _restore_object("vectors", state | {"words": keys, "vectors": matrix, "counts": counts})


def _migrate_reader(reader: Any) -> dict[str, Any] | None:
    if not isinstance(reader, _Attributes):
        return None
    fields = vars(reader) | vars(vars(reader)["tokenizer"])
    return {"tokenizer": fields["name"]} | {
        key: fields[key] for key in ("keep_case", "stop_words", "phrases", "separator")
    }


def _migrate_composer(fields: dict[str, Any]) -> dict[str, Any]:
    if "rotation" in fields:
        return {"rotation": fields["rotation"], "composer": _migrate_composer(vars(fields["compose"]))}
    if "path" in fields:
        return {"fasttext": [fields[key] for key in ("path", "start", "words", "dim", "buckets", "min_n", "max_n")]}
    settings, buckets = (vars(fields["index"])[name] for name in ("_settings", "buckets"))
    return {"settings": vars(settings), "buckets": buckets, "subwords": fields["table"], "norm": fields["length"]}


def _restore_object(kind: str, state: dict[str, Any]) -> Any:
    return import_module("cbow_gpu").restore(kind, VERSION, state)
