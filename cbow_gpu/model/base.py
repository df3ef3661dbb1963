"""The base class of `Model` and `VectorFile`: vectors, and a tokenizer for them."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from cbow_gpu.corpus.documents import ReadOptions
from cbow_gpu.corpus.query_reader import QueryReader
from cbow_gpu.model import legacy_pickles
from cbow_gpu.model.vectors import Vectors
from cbow_gpu.runtime import backend


class Embeddings:
    vectors: Vectors
    _reader: QueryReader

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Migrate `state` from a pickle of release 0.2.0. Newer pickles call `cbow_gpu.restore` instead."""
        vars(self).update(vars(legacy_pickles.migrate_model(state)))

    @property
    def wv(self) -> Vectors:
        """gensim's alias for `vectors`."""
        return self.vectors

    def tokenize(self, text: str) -> list[str]:
        """Tokenize a text with the normalisation and the phrases that were applied to the corpus.

        Parameters
        ----------
        text
            The raw text.

        Returns
        -------
        list[str]
            The tokens of `text`, including out-of-vocabulary ones.
        """
        return self._reader.split_words(text)

    def embed(
        self, texts: Any, mean: bool = False, *, column: Any = None, encoding: str | None = None, device: str = "cpu"
    ) -> np.ndarray:
        """Compute a vector for each text.

        Parameters
        ----------
        texts
            Strings, lists of tokens, a table, or the Path of a text file or a table.
        mean
            Return the unweighted mean of the word vectors. By default, frequent words have less weight, and the sum is
            centred, whitened and scaled to norm 1.
        column
            The name of the table's text column, or a list of names.
        encoding
            The encoding of the file.
        device
            "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        np.ndarray
            (N, dim). A text with no in-vocabulary word has a row of zeros.
        """
        batches = self.embed_batches(texts, mean, column=column, encoding=encoding, device=device)
        return np.concatenate([np.zeros((0, self.vectors.vector_size), np.float32), *batches])

    def embed_batches(
        self, texts: Any, mean: bool = False, *, column: Any = None, encoding: str | None = None, device: str = "cpu"
    ) -> Iterator[np.ndarray]:
        """Run `embed` incrementally.

        Parameters
        ----------
        texts, mean, column, encoding, device
            As in `embed`.

        Returns
        -------
        Iterator[np.ndarray]
            The rows of `embed`, in batches of several thousand.
        """
        options = ReadOptions.from_options({"column": column, "encoding": encoding}, self._reader.separator)
        if self._embedder.keys is not self.vectors.index_to_key:  # keys have been added
            del self._embedder
        return self._embedder.embed_batches(backend.select_backend(device), texts, options, mean)

    @cached_property
    def _embedder(self) -> Any:
        from cbow_gpu.inference.embedding import Embedder  # imports Numba, which would delay simple queries

        return Embedder(self.vectors, self._reader)
