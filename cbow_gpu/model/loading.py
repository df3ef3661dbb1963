"""Loading a model, a checkpoint, another tool's vector file, or a pickle."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from cbow_gpu.corpus import key_conventions, token_kinds
from cbow_gpu.corpus.query_reader import QueryReader
from cbow_gpu.corpus.text import phrases
from cbow_gpu.corpus.tokenizers import Tokenizer
from cbow_gpu.corpus.vocabulary import Vocabulary
from cbow_gpu.io import files, filetypes
from cbow_gpu.model import base, container, pickling, schema
from cbow_gpu.model.model import Model
from cbow_gpu.model.vectors import Vectors
from cbow_gpu.nn.optimizers import ACCUMULATOR_SUFFIX
from cbow_gpu.runtime.errors import CbowError, OptionError
from cbow_gpu.settings.validation import validate_count
from cbow_gpu.vectors import fasttext, reading
from cbow_gpu.vectors.matrix import Matrix, make_read_only

KEY_SAMPLE_SIZE = 5000  # keys sampled to classify a vocabulary as words or ids

_VERBATIM_READER = QueryReader(Tokenizer("whitespace"))


@dataclass(eq=False)
class VectorFile(base.Embeddings):
    """Vectors from another tool. They support queries and text embedding, but have no head or settings."""

    vectors: Vectors
    path: Path
    reader: QueryReader | None = None  # set if the vectors are a truncated model's

    def __reduce__(self) -> tuple[Any, ...]:
        reader = self.reader and pickling.serialize_reader(self.reader)
        return pickling.build_reduction("vector-file", vectors=self.vectors, path=str(self.path), reader=reader)

    @property
    def vocabulary(self) -> Vocabulary:
        counts = self.vectors.counts
        return Vocabulary(list(self.vectors), np.zeros(len(self.vectors), np.int64) if counts is None else counts)

    @cached_property
    def _reader(self) -> QueryReader:  # type: ignore[override]
        keys = self.vectors.index_to_key
        if self.reader or token_kinds.classify_tokens(keys[:KEY_SAMPLE_SIZE]) == "ids":
            return self.reader or _VERBATIM_READER
        return QueryReader(
            Tokenizer("text", key_conventions.has_cased_keys(keys)), frozenset(key_conventions.detect_phrases(keys))
        )

    def save(self, path: files.StrPath, force: bool = False) -> None:
        """Write the vectors as a model file, which loads faster than a text format.

        Parameters
        ----------
        path
            The output file.
        force
            Whether to replace an existing file.
        """
        if not files.is_model(self.path):
            files.check_not_an_input(Path(path), [self.path])
        files.check_writable(Path(path), force)
        schema.write_contents(Path(path), schema.ModelContents(self.vocabulary, {"inputs": self.vectors.read_only}))

    def vectors_of(self, table: str) -> NoReturn:
        raise CbowError(f"Cannot select the table {table!r}: {self.path} has only one table of vectors.")

    def _get_predictor(self, *_: object, **__: object) -> NoReturn:
        """Raise CbowError, since a vector file cannot predict. All prediction methods of this class alias this one."""
        raise CbowError(f"{self.path} contains only word vectors and no head, which prediction requires.")

    predict = predict_batch = recommend = recommend_batches = _get_predictor
    continue_text = perplexity = evaluate_next_item = _get_predictor


def load(path: files.StrPath, limit: int | None = None) -> Model | VectorFile:
    """Load a model, a checkpoint, or another tool's vector file. The format is detected from the content.

    Parameters
    ----------
    path
        The path of the file.
    limit
        The number of leading vectors to load. By default, all.

    Returns
    -------
    Model or VectorFile
        A VectorFile, which cannot predict, for another tool's vectors or if `limit` is given.
    """
    if limit is not None and validate_count("limit", limit) == 0:
        raise OptionError("limit must be at least 1, got 0.")
    loaded = load_file(Path(path), vectors_only=limit is not None, limit=limit)
    if limit is None or not files.is_model(Path(path)):
        return loaded
    vectors, reader = loaded.vectors.truncate(limit), loaded._reader
    kept_phrases = frozenset(pair for pair in reader.phrases if phrases.format_phrase(*pair) in vectors.key_to_index)
    return VectorFile(vectors, Path(path), replace(reader, phrases=kept_phrases))


def load_file(path: Path, vectors_only: bool, limit: int | None = None) -> Model | VectorFile:
    """Load the model or vector file at `path`.

    `vectors_only` skips the weight tables that only prediction needs. `limit` is the maximum number of rows to read
    from another tool's vector file, and is ignored for a model file.
    """
    if path.is_dir():
        raise CbowError(f"{path} is a directory, not a model file. To train a model on its files, run: cbow-gpu train")
    if files.is_model(path):
        return build_model(schema.read_contents(path, vectors_only), path)
    if filetypes.detect_binary_format(files.read_magic_bytes(path)) == filetypes.FASTTEXT:
        keys, lazy_matrix, composer, counts = fasttext.read_fasttext(path, limit)
        return VectorFile(Vectors(keys, lazy_matrix, None, composer, counts), path)
    keys, matrix = reading.read_vector_file(path, limit)
    return VectorFile(Vectors(keys, Matrix(matrix), _VERBATIM_READER), path)


def build_model(contents: schema.ModelContents, path: Any) -> Model | VectorFile:
    """Build a Model from `contents`, which was read from `path`, or a VectorFile if `contents.settings` is None.

    For a checkpoint, the model is partially trained and the optimiser state is discarded.
    """
    settings, vocabulary = contents.settings, contents.vocabulary
    if settings is None:
        matrix, counts = Matrix(contents.weights["inputs"]), vocabulary.counts if vocabulary.counts.any() else None
        return VectorFile(Vectors(vocabulary.words, matrix, _VERBATIM_READER, None, counts), path)
    weights = {name: table for name, table in contents.weights.items() if not name.endswith(ACCUMULATOR_SUFFIX)}
    return Model(
        settings, vocabulary, weights, contents.record, contents.subwords, path, stored_vectors=contents.vectors
    )


def restore(kind: str, version: int, state: dict[str, Any]) -> Any:
    """Rebuild a pickled object. Pickles call this function, so its name and parameters never change.

    Parameters
    ----------
    kind
        "model", "vector-file" or "vectors".
    version
        The format version of `state`.
    state
        The object's data, as docs/format.md describes it.

    Returns
    -------
    Model, VectorFile or Vectors
        The restored object, according to `kind`.
    """
    if version > container.VERSION:
        raise container.build_version_error(pickling.SOURCE_NAME, f"format version {version}")
    reader = pickling.deserialize_reader(state["reader"]) if state.get("reader") else None
    if kind == "vectors":
        matrix = np.require(np.asarray(state["vectors"]), requirements=["OWNDATA"])  # avoids shared memory
        composer = state["composer"] and pickling.deserialize_composer(state["composer"])
        return Vectors(state["words"], Matrix(make_read_only(matrix)), reader, composer, state["counts"])
    if kind == "vector-file":
        return VectorFile(state["vectors"], Path(state["path"]), reader)
    contents = schema.deserialize_contents(pickling.SOURCE_NAME, version, state["description"], dict(state["tensors"]))
    model: Any = build_model(contents, state["path"] and Path(state["path"]))
    if state["vectors"] is not None:
        model.vectors, model.stored_vectors = state["vectors"], state["vectors"].read_only
    return model


restore.__module__ = "cbow_gpu"  # the module name that is stored in pickles


def describe_file(path: Path) -> dict[str, Any]:
    """Return the fields that `cbow-gpu info` prints for the model or vector file at `path`."""
    if not files.is_model(path):
        vectors = load(path).vectors
        return {"vocabulary": len(vectors), "dim": vectors.vector_size}
    contents = schema.read_contents(path)
    word_count, dim = contents.weights["inputs"].shape
    fields = {"vocabulary": word_count, "dim": dim, "format_version": contents.version}
    if contents.settings is None:
        return fields
    record = asdict(contents.record)
    fields |= {"phrases": len(contents.vocabulary.phrases), "epochs_done": len(contents.record.losses)}
    fields |= {name: record[name] for name in ("tokens", "device", "engine", "ranks", "train_seconds")}
    fields |= {name: record[name] for name in ("losses", "validation_losses") if record[name]}
    return fields | {"settings": asdict(contents.settings)}
