"""A trained model: its settings, vocabulary and weights, and the public methods that use them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cbow_gpu.corpus import documents, sources
from cbow_gpu.corpus.query_reader import QueryReader
from cbow_gpu.corpus.subwords import SubwordIndex
from cbow_gpu.corpus.vocabulary import Vocabulary
from cbow_gpu.evaluation.metrics import NextItemScore, Score
from cbow_gpu.inference.items import get_predictor_class
from cbow_gpu.inference.predictor import Predictor, Query, RankingOptions
from cbow_gpu.io import files
from cbow_gpu.io.keys import Key, Ranking
from cbow_gpu.io.tables.adapters import convert_to_table
from cbow_gpu.model import base, pickling, schema
from cbow_gpu.model.record import Record
from cbow_gpu.model.vectors import Vectors
from cbow_gpu.nn.network import Network
from cbow_gpu.postprocessing import word_vectors
from cbow_gpu.runtime import machine
from cbow_gpu.runtime.backend import CPU, Backend, select_backend
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.settings.schema import Settings, TableChoice
from cbow_gpu.settings.validation import check_compatibility, validate_count, validate_options
from cbow_gpu.vectors.matrix import Matrix, make_read_only


@dataclass(eq=False, repr=False)
class Model(base.Embeddings):
    """A trained model, as returned by `cbow_gpu.train` and `cbow_gpu.load`."""

    settings: Settings
    vocabulary: Vocabulary
    weights: dict[str, np.ndarray]  # on the host
    record: Record
    subwords: SubwordIndex | None = None
    path: Path | None = None  # where `train` saved it, or `load` read it
    stored_vectors: np.ndarray | None = field(default=None, kw_only=True)  # (V, D), from training or from the file
    _predictors: dict[str, Predictor] = field(default_factory=dict, init=False)  # by device

    def __repr__(self) -> str:
        return f"<Model: {len(self.vocabulary):,} words, {self.settings.dim} dimensions>"

    def __reduce__(self) -> tuple[Any, ...]:
        description, tensors = schema.serialize_contents(self._build_contents())
        path = self.path and str(self.path)
        return pickling.build_reduction("model", description=description, tensors=tensors, vectors=self.wv, path=path)

    @cached_property
    def vectors(self) -> Vectors:  # type: ignore[override]
        """The word vectors. Their matrix is copied before any edit, so `stored_vectors` and `weights` never change."""
        if self.stored_vectors is None:
            self.stored_vectors = self._compute_vectors()
        matrix = make_read_only(self.stored_vectors)
        composer = word_vectors.build_composer(self.settings, self.subwords, self.weights, matrix)
        return Vectors(self.vocabulary.words, Matrix(matrix), self._reader, composer, self.vocabulary.total_counts)

    @property
    def is_edited(self) -> bool:
        """Whether the vectors have been changed since training, in this process or before the model was saved."""
        matrix = self.vectors.read_only
        if not np.array_equal(matrix, self.stored_vectors):  # type: ignore[arg-type]
            return True
        if self.record.vectors_edited is None:
            return word_vectors.detect_edits(
                self.settings, bool(self.record.origin), self.weights, self._ngrams, matrix
            )
        return self.record.vectors_edited

    def vectors_of(self, table: TableChoice) -> Vectors:
        """Compute vectors from the trained tables, without refinement by spelling.

        Parameters
        ----------
        table
            A value of the option `vectors`, such as "input" or "output".

        Returns
        -------
        Vectors
            The vectors for `table`.
        """
        settings = replace(self.settings, **validate_options({"vectors": table}), spelling=False)
        check_compatibility(settings)
        return (self if settings == self.settings else replace(self, settings=settings, stored_vectors=None)).vectors

    def save(self, path: files.StrPath, force: bool = False) -> None:
        """Write the model atomically.

        Parameters
        ----------
        path
            The model file.
        force
            Whether to replace an existing file.
        """
        files.check_writable(Path(path), force)
        if len(self.vectors) != len(self.vocabulary):
            raise CbowError(
                f"Cannot save the model: vectors has {len(self.vectors):,} keys, but the weights cover only "
                f"{len(self.vocabulary):,}. To save added keys, use vectors.export."
            )
        contents = self._build_contents()
        if contents.record.vectors_edited or self.stored_vectors is not self.weights["inputs"]:
            contents.vectors = self.vectors.read_only
        schema.write_contents(Path(path), contents)

    def predict(
        self,
        text: Query | Iterable[Iterable[Key]],
        topn: int = 10,
        *,
        among: Iterable[Key] | None = None,
        exclude_seen: bool = False,
        device: str = "cpu",
    ) -> Any:
        """Predict the word or item for the blank `_` in a text, or else for its end.

        Parameters
        ----------
        text
            A text; a history, which is a list of ids or tokens, oldest first; or a list of histories.
        topn
            The number of keys to return.
        among
            The candidate keys. By default, the whole vocabulary.
        exclude_seen
            Whether to exclude the keys that are in the history.
        device
            "cpu", "cuda", "cuda:N" or "auto". The weights are copied to a GPU on first use, and cached there.

        Returns
        -------
        list
            (key, probability) pairs by descending probability. For a list of histories, one such list for each.
        """
        if convert_to_table(text):
            raise CbowError(
                f"text must be a string or histories, got {type(text).__name__}. For a table, use recommend."
            )
        query: Any = text if isinstance(text, str) or not isinstance(text, Iterable) else list(text)
        if isinstance(query, list) and query and isinstance(query[0], Iterable) and not isinstance(query[0], str):
            return self.predict_batch(query, topn, among=among, exclude_seen=exclude_seen, device=device)
        return self._get_predictor(device).predict(query, self._build_ranking_options(topn, among, exclude_seen))

    def predict_batch(
        self,
        texts: Iterable[Query],
        topn: int = 10,
        *,
        among: Iterable[Key] | None = None,
        exclude_seen: bool = False,
        device: str = "cpu",
    ) -> list[Ranking]:
        """Run `predict` for many texts or histories.

        Parameters
        ----------
        texts
            Texts, or histories.
        topn, among, exclude_seen, device
            As in `predict`.

        Returns
        -------
        list
            A ranking for each of `texts`, which is empty if the text has too few in-vocabulary words.
        """
        options = self._build_ranking_options(topn, among, exclude_seen)
        return self._get_predictor(device).predict_batch([texts] if isinstance(texts, str) else texts, options)

    def recommend(self, histories: Any, topn: int = 10, **options: Any) -> Any:
        """Run `predict` for each user in a table of events, or for each line, row or list.

        Parameters
        ----------
        histories
            A table of events or an iterable of histories, or the path of either.
        topn
            The number of items for each history.
        **options
            `among`, `exclude_seen` and `device`, as in `predict`; and `column`, `group_by`, `order_by` and `encoding`,
            as in `train`.

        Returns
        -------
        pyarrow.Table
            The columns of `group_by`, or else `row`, which counts from 0; then `rank`, `item` and `probability`.
        """
        import pyarrow

        return pyarrow.concat_tables(self.recommend_batches(histories, topn, **options))

    def recommend_batches(
        self,
        histories: Any,
        topn: int = 10,
        *,
        among: Iterable[Key] | None = None,
        exclude_seen: bool = False,
        device: str = "cpu",
        **options: Any,
    ) -> Iterator[Any]:
        """Run `recommend` incrementally.

        Parameters
        ----------
        histories, topn, among, exclude_seen, device, **options
            As in `recommend`.

        Returns
        -------
        Iterator[pyarrow.Table]
            The rows of `recommend`, in batches of several thousand histories.
        """
        from cbow_gpu.inference.recommendation import generate_recommendations

        read_options = documents.ReadOptions.from_options(options, self.settings.separator)
        ranking_options = self._build_ranking_options(topn, among, exclude_seen)
        return generate_recommendations(self._get_predictor(device), histories, read_options, ranking_options)

    def continue_text(self, text: str, words: int, device: str = "cpu") -> list[Key]:
        """Continue a text by greedy decoding.

        Parameters
        ----------
        text
            The prompt.
        words
            The number of words to generate.
        device
            As in `predict`.

        Returns
        -------
        list
            The generated words.
        """
        return self._get_predictor(device).continue_text(text, validate_count("words", words))

    def evaluate_next_item(self, corpus: sources.CorpusLike, *, device: str = "cpu", **options: Any) -> NextItemScore:
        """Score the prediction of each history's last item from the items before it.

        Parameters
        ----------
        corpus
            Histories or a table of events, in any form that `train` accepts.
        device
            As in `predict`.
        **options
            `column`, `group_by`, `order_by` and `encoding`, as in `train`.

        Returns
        -------
        NextItemScore
            The hit rate and NDCG at 10, and those of the popularity baseline.
        """
        from cbow_gpu.evaluation.next_item import evaluate_next_item

        read_options = documents.ReadOptions.from_options(options, self.settings.separator)
        return evaluate_next_item(self._get_predictor(device), corpus, read_options)

    def perplexity(self, corpus: sources.CorpusLike, device: str = "cpu", encoding: str = "utf-8") -> Score:
        """Compute exp of the mean of -ln p(word | context), over the in-vocabulary words of a text.

        Parameters
        ----------
        corpus
            The text, in any form that `train` accepts.
        device
            As in `predict`.
        encoding
            The encoding of its files.

        Returns
        -------
        Score
            The perplexity, with the number of predicted words and the number of tokens.
        """
        from cbow_gpu.evaluation.held_out import compute_perplexity  # imports Numba, which would delay queries

        read_options = documents.ReadOptions.from_options({"encoding": encoding}, self.settings.separator)
        return compute_perplexity(self._get_predictor(device), corpus, read_options)

    def _get_predictor(self, device: str) -> Predictor:
        if device not in self._predictors:
            backend, predictor_class = select_backend(device), get_predictor_class(self.settings)
            with backend.activate_device():
                network = self._build_network(backend)
                self._predictors[device] = predictor_class(network, self.weights, self.vocabulary, self._reader)
        return self._predictors[device]

    def _build_network(self, backend: Backend = CPU) -> Network:
        """Return a network for prediction on `backend`, built from the total counts of all training corpora.

        A Huffman tree must match the trained one, so it is built from the last corpus's counts instead.
        """
        has_tree = self.settings.head == "hierarchical-softmax"
        counts = self.vocabulary.counts if has_tree else self.vocabulary.total_counts
        return Network(backend, self.settings, counts, self._ngrams)

    def _build_ranking_options(self, topn: int, among: Iterable[Key] | None, exclude_seen: bool) -> RankingOptions:
        candidates = None if among is None else self.vectors._get_candidate_rows(among)
        return RankingOptions(validate_count("topn", topn), candidates, exclude_seen)

    def _build_contents(self) -> schema.ModelContents:
        """Return the contents of the model file, without `vectors`."""
        record = replace(self.record, vectors_edited=self.is_edited)
        return schema.ModelContents(self.vocabulary, self.weights, self.settings, record, subwords=self.subwords)

    def _compute_vectors(self) -> np.ndarray:
        return word_vectors.compute_vectors(
            self.settings, self.weights, self.vocabulary, self._ngrams, machine.count_usable_cores()
        )

    @cached_property
    def _reader(self) -> QueryReader:  # type: ignore[override]
        return QueryReader.from_settings(self.settings, self.vocabulary.phrases)

    @cached_property
    def _ngrams(self) -> Ragged | None:
        return self.subwords.find_rows(self.vocabulary.words) if self.subwords else None
