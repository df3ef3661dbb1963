"""Predicting the item that follows a history, or that belongs in a basket."""

import re

import numpy as np

from cbow_gpu.inference.predictor import MAX_HISTORY_LENGTH, Context, ContextRows, Predictor, Query
from cbow_gpu.io.keys import Key
from cbow_gpu.settings.schema import Settings

RECENCY_EXPONENT = -1.15  # an item's weight is its distance from the end to this power. Fitted on two retail datasets


class HistoryPredictor(Predictor):
    """A predictor for ordered histories. It excludes the last item, which the user is already viewing."""

    BLANK = re.compile(r"(?<!\S)_+(?!\S)")  # ids may contain punctuation
    SHORT_CONTEXT_HINT = " For a file of histories or of events, use recommend."

    def get_excluded_keys(self, history: list[Key]) -> list[Key]:
        return history[-1:]

    def join_arguments(self, arguments: list[str]) -> Query:
        return arguments if len(arguments) > 1 else arguments[0]

    def tokenize_context(self, before: str, after: str) -> Context:
        return ([before], []) if before in self.vocabulary.index else super().tokenize_context(before, after)

    def build_slots(self, contexts: list[ContextRows]) -> tuple[np.ndarray, np.ndarray]:
        """Return the slot rows (B, C) and slot weights (B, C) for `contexts`.

        A mean of preceding items does not depend on positions, so it uses up to MAX_HISTORY_LENGTH items, weighted by
        recency, even if that exceeds the training window.
        """
        if self.settings.context != "mean" or self.settings.window_kind != "before":
            return super().build_slots(contexts)
        return _pad_histories([history[-MAX_HISTORY_LENGTH:] for history, _ in contexts], RECENCY_EXPONENT)


class BasketPredictor(HistoryPredictor):
    """A predictor for baskets. It treats a context as a set, and excludes the items in that set."""

    is_ordered = False

    def get_excluded_keys(self, history: list[Key]) -> list[Key]:
        return history

    def tokenize_context(self, before: str, after: str) -> Context:
        return self.parse_history(f"{before} {after}" if after else before), []

    def build_slots(self, contexts: list[ContextRows]) -> tuple[np.ndarray, np.ndarray]:
        return _pad_histories([list(dict.fromkeys(basket)) for basket, _ in contexts], exponent=0)


def get_predictor_class(settings: Settings) -> type[Predictor]:
    """Return the predictor for a model that was trained with `settings`: for text, for histories or for baskets."""
    if not settings.has_items:
        return Predictor
    return BasketPredictor if settings.has_baskets else HistoryPredictor


def _pad_histories(histories: list[list[int]], exponent: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `histories` as slots (B, C), latest item first, and weights: (distance from the end) ** `exponent`."""
    width = max(map(len, histories))
    slots = np.array([rows[::-1] + [-1] * (width - len(rows)) for rows in histories])
    return slots, (slots >= 0) * np.arange(1.0, width + 1) ** exponent
