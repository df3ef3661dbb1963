"""Similarity and nearest-neighbour queries. Names, arguments and results are those of gensim's KeyedVectors."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from cbow_gpu.io.keys import Key, Ranking
from cbow_gpu.runtime.backend import CPU, select_backend
from cbow_gpu.runtime.errors import OptionError, make_missing_extra_error
from cbow_gpu.settings.validation import validate_count
from cbow_gpu.vectors.keyed import KeyedMatrix
from cbow_gpu.vectors.search import TopKResult, normalize_rows, search_nearest, select_top_k

log = logging.getLogger(__name__)

Term = Key | np.ndarray
Terms = Term | Iterable[Term | tuple[Term, float]] | None  # one word or vector, or several, optionally weighted
WeightedTerms = list[tuple[Any, float]]


class Similarities(KeyedMatrix):
    """A `KeyedMatrix` with cosine similarity queries."""

    # ---- Similarity of specified keys

    def similarity(self, w1: Key, w2: Key) -> float:
        """Return the cosine similarity of `w1` and `w2`.

        Parameters
        ----------
        w1, w2
            Keys.

        Returns
        -------
        float
        """
        return float(self.get_vector(w1, norm=True) @ self.get_vector(w2, norm=True))

    def distance(self, w1: Key, w2: Key) -> float:
        """Return the cosine distance, 1 - cosine similarity, of `w1` and `w2`.

        Parameters
        ----------
        w1, w2
            Keys.

        Returns
        -------
        float
        """
        return 1 - self.similarity(w1, w2)

    def distances(self, word_or_vector: Term, other_words: Iterable[Key] = ()) -> np.ndarray:
        """Return the cosine distances from `word_or_vector` to `other_words`.

        Parameters
        ----------
        word_or_vector
            A key, or a vector (D,).
        other_words
            N keys. By default, all keys.

        Returns
        -------
        np.ndarray
            The distances (N,).
        """
        direction, others = self._compute_direction([(word_or_vector, 1)]), list(other_words)
        return 1 - (
            normalize_rows(self[others]) @ direction if others else self._matrix.get_index().compute_cosines(direction)
        )

    @staticmethod
    def cosine_similarities(vector_1: np.ndarray, vectors_all: np.ndarray) -> np.ndarray:
        """Return the cosine similarity of `vector_1` to each row of `vectors_all`.

        Parameters
        ----------
        vector_1, vectors_all
            A vector (D,) and a matrix (N, D).

        Returns
        -------
        np.ndarray
            The cosines (N,).
        """
        return normalize_rows(np.asarray(vectors_all, np.float32)) @ normalize_rows(np.asarray(vector_1, np.float32))

    def get_mean_vector(
        self,
        keys: Iterable[Term],
        weights: Iterable[float] | None = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> np.ndarray:
        """Return the weighted mean of the vectors of `keys`.

        Parameters
        ----------
        keys
            Keys or vectors.
        weights
            One weight for each of `keys`. By default, 1.
        pre_normalize, post_normalize
            Whether to scale each key's vector, and the mean, to norm 1.
        ignore_missing
            Whether to skip an unknown key instead of raising a KeyError.

        Returns
        -------
        np.ndarray
            The mean (D,), which is zeros if no key is known.
        """
        keys = [term for term, _ in _parse_terms(keys, 1)]
        weights = [1.0] * len(keys) if weights is None else list(weights)
        if not keys or len(weights) != len(keys):
            raise OptionError(
                f"weights must have one element for each of keys: expected {len(keys)}, got {len(weights)}."
                if keys
                else "keys must be non-empty, got 0 keys."
            )
        pairs = zip(keys, weights, strict=True)
        terms = [pair for pair in pairs if not ignore_missing or isinstance(pair[0], np.ndarray) or pair[0] in self]
        mean = self._sum_terms(terms, pre_normalize) / (sum(abs(float(weight)) for _, weight in terms) or 1)
        return normalize_rows(mean) if post_normalize else mean

    def n_similarity(self, ws1: Iterable[Key], ws2: Iterable[Key]) -> float:
        """Return the cosine similarity of the mean vectors of `ws1` and `ws2`.

        Parameters
        ----------
        ws1, ws2
            Lists of keys. Unknown keys are skipped.

        Returns
        -------
        float
        """
        first, second = (self.get_mean_vector(words, pre_normalize=False, post_normalize=True) for words in (ws1, ws2))
        return float(first @ second)

    def most_similar_to_given(self, key1: Key, keys_list: Sequence[Key]) -> Key:
        """Return the element of `keys_list` with the highest cosine similarity to `key1`.

        Parameters
        ----------
        key1
            The query key.
        keys_list
            The candidate keys.

        Returns
        -------
        str or int
        """
        return keys_list[int(np.argmax(normalize_rows(self[keys_list]) @ self.get_vector(key1)))]

    def rank_by_centrality(self, words: Iterable[Key], use_norm: bool = True) -> list[tuple[float, Key]]:
        """Rank `words` by the dot product of their vectors with the normalised mean vector.

        Parameters
        ----------
        words
            Keys. Unknown keys are skipped with a warning.
        use_norm
            Whether to scale each vector to norm 1 first.

        Returns
        -------
        list
            (product, key) pairs by descending product.
        """
        words = list(words)
        if not (known := [word for word in words if word in self]):
            raise OptionError(f"words must contain a key that is in the vocabulary, got {words!r:.200}.")
        if len(known) < len(words):
            log.warning("Not in the vocabulary, and ignored: %s.", [word for word in words if word not in self])
        rows = normalize_rows(self[known]) if use_norm else self[known]
        return sorted(
            zip((rows @ normalize_rows(rows.mean(axis=0))).tolist(), known, strict=True), key=lambda pair: -pair[0]
        )

    def doesnt_match(self, words: Iterable[Key]) -> Key:
        """Return the element of `words` that is least similar to their mean vector.

        Parameters
        ----------
        words
            Keys. Unknown keys are skipped with a warning.

        Returns
        -------
        str or int
        """
        return self.rank_by_centrality(words)[-1][1]

    def wmdistance(self, document1: Iterable[Key], document2: Iterable[Key], norm: bool = True) -> float:
        """Return the word mover's distance (Kusner et al. 2015) between `document1` and `document2`.

        Parameters
        ----------
        document1, document2
            Lists of tokens.
        norm
            Whether to scale each vector to norm 1 first.

        Returns
        -------
        float
            The distance, or inf if either document has no known word.
        """
        if isinstance(document1, str) or isinstance(document2, str):
            raise OptionError(
                f"document1 and document2 must each be a list of tokens, got {type(document1).__name__} and "
                f"{type(document2).__name__}. Split a text with model.tokenize(text)."
            )
        try:
            from ot import emd2
        except ImportError as error:
            raise make_missing_extra_error("wmdistance needs", "POT", "wmd") from error
        from scipy.spatial.distance import cdist

        bags = [Counter(word for word in document if word in self) for document in (document1, document2)]
        if not all(bags):
            return np.inf
        first, second = (normalize_rows(self[bag]) if norm else self[bag] for bag in bags)
        return float(emd2(*(np.array(list(bag.values())) / bag.total() for bag in bags), cdist(first, second)))

    # ---- Search over all keys

    def most_similar(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        clip_start: int = 0,
        clip_end: int | None = None,
        restrict_vocab: int | None = None,
    ) -> Any:
        """Rank keys by cosine similarity to the sum of `positive` minus the sum of `negative` (3CosAdd).

        Parameters
        ----------
        positive, negative
            A key or a vector, or a list of them or of (term, weight) pairs. Their keys are excluded from the ranking.
        topn
            The number of keys to return, or None for the cosine of every searched row.
        clip_start, clip_end
            The half-open range of rows to search.
        restrict_vocab
            The number of first rows to search. It overrides `clip_start` and `clip_end`.

        Returns
        -------
        list or np.ndarray
            (key, cosine) pairs by descending cosine, or an array of cosines if `topn` is None.
        """
        if isinstance(positive, str) and isinstance(negative, int) and negative not in self.key_to_index:
            raise OptionError(
                f"negative must be the terms to subtract, got {negative}. For a count, pass topn={negative}."
            )
        query = _parse_query(positive, negative)
        rows = (
            slice_first_rows(restrict_vocab)
            if restrict_vocab
            else slice(validate_count("clip_start", clip_start), clip_end or None)
        )
        if topn is None:
            return self._matrix.get_index().compute_cosines(self._compute_direction(query), rows)
        term_rows = self._find_term_rows(query)
        k = validate_count("topn", topn) + len(term_rows)
        result = self._matrix.get_index().find_nearest(self._compute_direction(query), rows, k)
        return [(self._keys[row], cosine) for row, cosine in result if row not in term_rows][:topn]

    def similar_by_key(self, key: Key, topn: int | None = 10, restrict_vocab: int | None = None) -> Any:
        """Rank keys by cosine similarity to `key`.

        Parameters
        ----------
        key
            A word or an item id.
        topn, restrict_vocab
            As in `most_similar`.

        Returns
        -------
        list or np.ndarray
            As in `most_similar`.
        """
        return self.most_similar(key, None, topn, restrict_vocab=restrict_vocab)

    def similar_by_word(self, word: Key, topn: int | None = 10, restrict_vocab: int | None = None) -> Any:
        """Rank keys by cosine similarity to `word`.

        Parameters
        ----------
        word
            A word or an item id.
        topn, restrict_vocab
            As in `most_similar`.

        Returns
        -------
        list or np.ndarray
            As in `most_similar`.
        """
        return self.similar_by_key(word, topn, restrict_vocab)

    def similar_by_vector(self, vector: np.ndarray, topn: int | None = 10, restrict_vocab: int | None = None) -> Any:
        """Rank keys by cosine similarity to `vector`.

        Parameters
        ----------
        vector
            The query (D,).
        topn, restrict_vocab
            As in `most_similar`.

        Returns
        -------
        list or np.ndarray
            As in `most_similar`.
        """
        return self.most_similar([np.asarray(vector, np.float32)], None, topn, restrict_vocab=restrict_vocab)

    def most_similar_cosmul(
        self, positive: Terms = None, negative: Terms = None, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        """Rank keys by the product of their similarities to `positive`, divided by that to `negative` (3CosMul).

        Parameters
        ----------
        positive, negative, topn, restrict_vocab
            As in `most_similar`.

        Returns
        -------
        list or np.ndarray
            (key, score) pairs by descending score, or an array of scores if `topn` is None.
        """
        query = _parse_query(positive, negative)
        directions = np.array([self._sum_terms([(term, 1)], True) for term, _ in query])
        similarities = (1 + self._matrix.get_index().compute_cosines(directions, slice_first_rows(restrict_vocab))) / 2
        is_positive = np.array([weight > 0 for _, weight in query])
        scores = similarities[is_positive].prod(axis=0) / (similarities[~is_positive].prod(axis=0) + 1e-6)
        if topn is None:
            return scores
        result = select_top_k(CPU, scores[None], validate_count("topn", topn), [self._find_term_rows(query)])
        return [(self._keys[row], score) for row, score in result.to_rankings()[0]]

    def most_similar_batch(
        self,
        positives: Iterable[Terms],
        negatives: Iterable[Terms] | None = None,
        topn: int = 10,
        restrict_vocab: int | None = None,
        device: str = "cpu",
        *,
        among: Iterable[Key] | None = None,
        min_count: int = 0,
    ) -> list[Ranking]:
        """Run `most_similar` for many queries, as one matrix product.

        Parameters
        ----------
        positives, negatives
            For each query, the terms to add and to subtract.
        topn
            The number of keys to return for each query.
        restrict_vocab
            The number of first rows to search. By default, all.
        device
            "cpu", "cuda", "cuda:N" or "auto".
        among, min_count
            The only keys that may be returned, and their minimum count.

        Returns
        -------
        list
            For each query, (key, cosine) pairs by descending cosine.
        """
        positives = [positives] if isinstance(positives, str) else list(positives)
        pairs = zip(positives, [None] * len(positives) if negatives is None else negatives, strict=True)
        queries = [_parse_query(positive, negative) for positive, negative in pairs]
        directions = np.array(list(map(self._compute_direction, queries)), np.float32).reshape(-1, self.vector_size)
        candidates = self._get_candidate_rows(among, min_count, restrict_vocab)
        results = self._search_candidates(
            directions, list(map(self._find_term_rows, queries)), candidates, topn, device
        )
        return [
            [(self._keys[row], score) for row, score in ranking]
            for result in results
            for ranking in result.to_rankings()
        ]

    def closer_than(self, key1: Key, key2: Key) -> list[Key]:
        """Return the keys that are more similar to `key1` than `key2` is.

        Parameters
        ----------
        key1, key2
            Keys that have rows.

        Returns
        -------
        list
            Keys in row order, excluding `key1`.
        """
        distances, own_row = self.distances(key1), self.get_index(key1)
        return [
            self._keys[row] for row in np.flatnonzero(distances < distances[self.get_index(key2)]) if row != own_row
        ]

    def rank(self, key1: Key, key2: Key) -> int:
        """Return the rank of `key2` among the neighbours of `key1`.

        Parameters
        ----------
        key1, key2
            Keys that have rows.

        Returns
        -------
        int
            1 for the nearest neighbour.
        """
        return len(self.closer_than(key1, key2)) + 1

    def relative_cosine_similarity(self, wa: Key, wb: Key, topn: int = 10) -> float:
        """Return the relative cosine similarity (Leeuwenberg et al. 2016) of `wa` and `wb`.

        Parameters
        ----------
        wa, wb
            Keys.
        topn
            The number of neighbours of `wa` in the denominator.

        Returns
        -------
        float
            The cosine of `wa` and `wb`, divided by the sum of the cosines of `wa` to its neighbours. It is
            NaN if that sum is 0, as for a vector of zeros.
        """
        return self.similarity(wa, wb) / (sum(cosine for _, cosine in self.similar_by_key(wa, topn)) or np.nan)

    def _get_candidate_rows(
        self, among: Iterable[Key] | None, min_count: int = 0, restrict_vocab: int | None = None
    ) -> np.ndarray:
        """Return the rows that satisfy `among`, `min_count` and `restrict_vocab`, in ascending order."""
        rows = np.arange(len(self))[slice_first_rows(restrict_vocab)]
        if among is not None:
            result = {key: self._find_row(key) for key in ([among] if isinstance(among, str) else among)}
            rows = np.intersect1d(rows, [row for row in result.values() if row is not None]).astype(int)
            if missing := [key for key, row in result.items() if row is None]:
                log.warning("%d of %d candidates have no vector, such as %r.", len(missing), len(result), missing[0])
        if validate_count("min_count", min_count):
            if self.counts is None:
                raise OptionError(
                    f"--min-count {min_count} requires counts, which these vectors lack. Use a model file."
                )
            rows = rows[self.counts[rows] >= min_count]
        if not len(rows):
            raise OptionError(
                f"No candidate key remains after filtering by among, {min_count=} and {restrict_vocab=}. "
                f"Pass other candidates{', or a lower --min-count' * bool(min_count)}."
            )
        return rows

    def _search_candidates(
        self, directions: np.ndarray, excluded: Sequence[Sequence[int]], candidates: np.ndarray, topn: int, device: str
    ) -> Iterator[TopKResult]:
        rows = slice(len(candidates)) if candidates[-1] < len(candidates) else candidates  # a slice copies nothing
        if rows is candidates:
            indices = np.full(len(self), -1)
            indices[candidates] = range(len(candidates))
            excluded = [indices[list(query_rows)].tolist() for query_rows in excluded]
        matrix, backend = self.read_only[rows], select_backend(device)
        results = search_nearest(backend, matrix, self.norms[rows], directions, validate_count("topn", topn), excluded)
        return (TopKResult(candidates[result.rows], result.scores) for result in results)

    def _compute_direction(self, query: WeightedTerms) -> np.ndarray:
        return normalize_rows(self._sum_terms(query, norm=True))

    def _sum_terms(self, terms: WeightedTerms, norm: bool) -> np.ndarray:
        total = np.zeros(self.vector_size, np.float32)
        for term, weight in terms:
            if isinstance(term, np.ndarray) and not (term.shape == total.shape and np.isfinite(term).all()):
                raise OptionError(
                    f"A query vector must be {self.vector_size} finite numbers, got shape {term.shape}: {term!s:.60}"
                )
            total += weight * (term if isinstance(term, np.ndarray) else self.get_vector(term, norm))
        return total

    def _find_term_rows(self, terms: WeightedTerms) -> list[int]:
        rows = (self._find_row(term) for term, _ in terms if not isinstance(term, np.ndarray))
        return [row for row in rows if row is not None]


def slice_first_rows(restrict_vocab: int | None) -> slice:
    return slice(0, validate_count("restrict_vocab", restrict_vocab) if restrict_vocab else None)


def _parse_query(positive: Terms, negative: Terms) -> WeightedTerms:
    if query := _parse_terms(positive, 1) + _parse_terms(negative, -1):
        return query
    raise OptionError(f"A query requires at least one key or vector, got {positive=} and {negative=}.")


def _parse_terms(terms: Terms, sign: float) -> WeightedTerms:
    is_vector = isinstance(terms, np.ndarray) and terms.ndim == 1 and terms.dtype.kind == "f"
    if is_vector or isinstance(terms, str) or not isinstance(terms, Iterable):
        return [] if terms is None else [(terms, sign)]
    return [(term[0], term[1]) if isinstance(term, tuple | list) else (term, sign) for term in terms]
