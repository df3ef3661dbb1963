"""Predicting the word that follows a text, or that fills a blank in it. items.py specialises this for items."""

import logging
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from cbow_gpu.corpus.query_reader import QueryReader
from cbow_gpu.corpus.vocabulary import UNKNOWN, Vocabulary
from cbow_gpu.io.keys import Key, Ranking, convert_to_keys, find_row, is_missing
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.windows import Batch
from cbow_gpu.runtime import blas, machine, threads
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.vectors.search import TopKResult, select_top_k

log = logging.getLogger(__name__)

# The limits on a batch bound its memory. On the CPU they also keep a thread's scores in the cache.
MAX_SCORES, MAX_BATCH_SIZE = {"cpu": 1 << 23, "cuda": 1 << 26}, {"cpu": 64, "cuda": 4096}
HISTORY_BATCH_SIZE = 4096  # per call of `rank_contexts`, when histories are streamed
MAX_HISTORY_LENGTH = 32  # items. Fitted on two retail datasets
MAX_REPORTED_WORDS = 10  # in the warning about unknown words

Query = str | Iterable[Key]  # a text, or a history of keys
Context = tuple[list[Key], list[Key]]  # the words before the blank, and those after it
ContextRows = tuple[list[int], list[int]]


class RankingOptions(NamedTuple):
    topn: int
    candidates: np.ndarray | None = None  # the rows that may be ranked, or None for all
    exclude_seen: bool = False


class Predictor:
    """Ranks the vocabulary for contexts, on the backend of `network`. `weights` are copied to it once."""

    BLANK = re.compile(r"(?<!\w)_+(?!\w)")
    SHORT_CONTEXT_HINT = ""
    is_ordered = True  # whether the order of a context matters

    def __init__(
        self, network: Network, weights: dict[str, np.ndarray], vocabulary: Vocabulary, reader: QueryReader
    ) -> None:
        self.network, self.settings, self.vocabulary, self.reader = network, network.settings, vocabulary, reader
        self.weights = {name: network.backend.to_device(table) for name, table in weights.items()}
        self.unknown_rows = [vocabulary.index[UNKNOWN]] if self.settings.unknown else []

    def predict(self, query: Query, options: RankingOptions) -> Ranking:
        """Return the (key, probability) pairs for `query`, limited and filtered by `options`.

        Raise CbowError if `query` has fewer than `settings.min_context` in-vocabulary words.
        """
        before, after = self.parse_query(query)
        self._warn_about_unknown_words(before + after)
        if (known_count := len(self.get_rows(before + after))) < self.settings.min_context:
            raise CbowError(
                f"The model requires {self.settings.min_context} known word(s) of context, but the query "
                f"{before + after!r:.80} has {known_count} in the vocabulary.{self.SHORT_CONTEXT_HINT}"
            )
        return self._build_rankings(self.rank_contexts([(before, after)], options))[0]

    def predict_batch(self, queries: Iterable[Query], options: RankingOptions) -> list[Ranking]:
        """Return a ranking for each of `queries`, limited and filtered by `options`.

        A query with fewer than `settings.min_context` in-vocabulary words has an empty ranking.
        """
        contexts = list(map(self.parse_query, queries))
        self._warn_about_unknown_words(word for before, after in contexts for word in before + after)
        return self._build_rankings(self.rank_contexts(contexts, options))

    def continue_text(self, text: str, word_count: int) -> list[Key]:
        """Return `word_count` words that follow `text`, by greedy decoding."""
        if self.settings.window_kind != "before":
            raise CbowError(
                f"Continuing a text requires window_kind 'before', but the model has {self.settings.window_kind!r}. "
                "Train with --recipe next-word."
            )
        prompt = self.reader.split_words(text)
        generated = [self.predict(prompt, RankingOptions(1))[0][0]]  # which also reports the prompt's unknown words
        known_words = [self.vocabulary.words[row] for row in self.get_rows(prompt)]
        while len(generated) < word_count:
            context = (known_words + generated)[-max(self.settings.window, MAX_HISTORY_LENGTH) :]
            generated.append(self.predict(context, RankingOptions(1))[0][0])
        return generated[:word_count]

    def rank_contexts(self, contexts: Sequence[Context], options: RankingOptions) -> TopKResult:
        """Rank the vocabulary for each context.

        Parameters
        ----------
        contexts
            The words before and after each blank.
        options
            How many rows to return, and which ones are eligible.

        Returns
        -------
        TopKResult
            Rows and their log probabilities. A context with too few known words has only missing entries.
        """
        backend, row_count = self.network.backend, len(self.vocabulary)
        shape = len(contexts), min(options.topn, row_count)
        result = TopKResult(np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32))
        rows = [(self.get_rows(before), self.get_rows(after)) for before, after in contexts]
        usable = [index for index, sides in enumerate(rows) if sum(map(len, sides)) >= self.settings.min_context]

        def rank_batch(indices: list[int]) -> None:
            excluded = [
                self.get_excluded_rows(contexts[index][0]) + (rows[index][0] if options.exclude_seen else [])
                for index in indices
            ]
            slots, slot_weights = self.build_slots([rows[index] for index in indices])
            with backend.activate_device():
                batch = Batch(backend.to_device(slots.clip(0)), backend.to_device(slot_weights), None, None)
                scores = self.network.compute_log_probabilities(self.weights, batch)
                if options.candidates is not None:
                    is_candidate = np.isin(np.arange(row_count), options.candidates)
                    scores += backend.to_device(np.where(is_candidate, np.float32(0), -np.inf))
                result.rows[indices], result.scores[indices] = select_top_k(backend, scores, options.topn, excluded)

        batch_size = min(max(1, MAX_SCORES[backend.device] // row_count), MAX_BATCH_SIZE[backend.device])
        batches = [usable[start : start + batch_size] for start in range(0, len(usable), batch_size)]
        thread_count = machine.count_usable_cores() if backend.device == "cpu" and len(batches) > 1 else 1
        # BLAS threads would parallelise only the matrix products.
        with blas.limit_blas_threads(1) if thread_count > 1 else nullcontext():
            threads.exhaust_iterator(threads.map_ordered(rank_batch, batches, thread_count))
        return result

    def get_row(self, word: Key) -> int | None:
        return find_row(word, self.vocabulary.index, self.reader.normalize_query)

    def get_rows(self, words: Iterable[Key]) -> list[int]:
        """Return the rows of `words`. Unknown words are dropped or become <unk>, as in training."""
        return [row for match in map(self.get_row, words) for row in (self.unknown_rows if match is None else [match])]

    def get_excluded_rows(self, history: list[Key]) -> list[int]:
        return self.unknown_rows + self.get_rows(self.get_excluded_keys(history))

    def get_excluded_keys(self, history: list[Key]) -> list[Key]:
        """Return the keys of `history` to exclude from its predictions: none for text. Subclasses override this."""
        return []

    def build_unknown_keys_error(self, message: str) -> CbowError:
        return CbowError(f"{message} The model's first keys are {', '.join(map(repr, self.vocabulary.words[:3]))}.")

    def join_arguments(self, arguments: list[str]) -> Query:
        """Return the query that the command-line `arguments` represent."""
        return " ".join(arguments)

    def parse_history(self, cell: Query | None) -> list[Key]:
        """Return the keys of the history `cell`, which is a line or a table cell. `_` is not parsed as a blank.

        A string that is in the vocabulary is one key, even if it contains spaces. A missing value gives an empty list.
        """
        if isinstance(cell, str):
            return [cell] if cell in self.vocabulary.index else [*self.reader.split_words(cell)]
        return [] if is_missing(cell) else convert_to_keys(cell)

    def parse_query(self, query: Query) -> Context:
        if not isinstance(query, str):
            return convert_to_keys(query), []
        before, *after = self.BLANK.split(query)
        if len(after) > 1:
            raise CbowError(f"The query has more than one blank: got {len(after)}. Mark exactly one word with _.")
        if after and self.reader.split_words(after[0]) and self.settings.window_kind == "before":
            raise CbowError(
                f"The model has window_kind 'before', so the query must end at the blank _, "
                f"got {after[0].strip()!r} after it."
            )
        return self.tokenize_context(before, "".join(after))

    def tokenize_context(self, before: str, after: str) -> Context:
        return [*self.reader.split_words(before)], [*self.reader.split_words(after)]

    def build_slots(self, contexts: list[ContextRows]) -> tuple[np.ndarray, np.ndarray]:
        """Return each slot's row (B, C) for `contexts`, or -1 if the slot is empty, and each slot's weight (B, C)."""
        window, padding = self.settings.window, [-1] * self.settings.window
        windows = [(padding + before)[-window:] + (after + padding)[:window] for before, after in contexts]
        slots = np.array(windows)[:, : self.settings.slot_count]
        return slots, slots >= 0

    def _warn_about_unknown_words(self, words: Iterable[Key]) -> None:
        if unknown := [word for word in dict.fromkeys(words) if self.get_row(word) is None]:
            treatment = f"read as {UNKNOWN}" if self.unknown_rows else "ignored"
            examples = ", ".join(map(repr, unknown[:MAX_REPORTED_WORDS]))
            remainder = f" and {len(unknown) - MAX_REPORTED_WORDS:,} more" * (len(unknown) > MAX_REPORTED_WORDS)
            log.warning("Not in the vocabulary, and %s: %s%s.", treatment, examples, remainder)

    def _build_rankings(self, result: TopKResult) -> list[Ranking]:
        words = self.vocabulary.words
        return [[(words[row], math.exp(log_p)) for row, log_p in ranking] for ranking in result.to_rankings()]
