"""The state that pickles hold, as docs/format.md describes it: only built-in types, NumPy arrays and `Vectors`.

Its keys belong to the format, like those in schema.py, and never change.
"""

from dataclasses import astuple
from importlib import import_module
from pathlib import Path
from typing import Any

from cbow_gpu.corpus.query_reader import QueryReader
from cbow_gpu.corpus.subwords import SubwordIndex
from cbow_gpu.corpus.tokenizers import Tokenizer
from cbow_gpu.model import container, schema
from cbow_gpu.vectors.composers import Composer, RotatedComposer, SubwordComposer
from cbow_gpu.vectors.fasttext import FastTextTable

State = dict[str, Any]

SOURCE_NAME = "The pickle"  # replaces a file's path in error messages


def build_reduction(kind: str, **state: Any) -> tuple[Any, ...]:
    """Return the value of `__reduce__` that calls the public function `cbow_gpu.restore` with `kind` and `state`."""
    return import_module("cbow_gpu").restore, (kind, container.VERSION, state)


def serialize_reader(reader: QueryReader) -> State:
    return {
        "tokenizer": reader.tokenizer.name,
        "keep_case": reader.tokenizer.keep_case,
        "stop_words": reader.tokenizer.stop_words,
        "phrases": sorted(reader.phrases),
        "separator": reader.separator,
    }


def deserialize_reader(state: State) -> QueryReader:
    tokenizer = Tokenizer(state["tokenizer"], state["keep_case"], state["stop_words"])
    return QueryReader(tokenizer, frozenset(state["phrases"]), state["separator"])


def serialize_composer(composer: Any) -> State:
    if isinstance(composer, RotatedComposer):
        return {"rotation": composer.rotation, "composer": serialize_composer(composer.composer)}
    if isinstance(composer, FastTextTable):  # the table can be gigabytes, so only its location is stored
        return {"fasttext": [str(composer.path), *astuple(composer)[1:]]}
    settings = schema.serialize_settings(composer.index.settings)
    return {"settings": settings, "buckets": composer.index.buckets, "subwords": composer.table, "norm": composer.norm}


def deserialize_composer(state: State) -> Composer:
    if "rotation" in state:
        return RotatedComposer(deserialize_composer(state["composer"]), state["rotation"])
    if "fasttext" in state:
        return FastTextTable(Path(state["fasttext"][0]), *state["fasttext"][1:])
    index = SubwordIndex(state["buckets"], schema.deserialize_settings(SOURCE_NAME, state["settings"]))
    return SubwordComposer(index, state["subwords"], state["norm"])
