"""The default recipe for ids, tuned on two retail histories, grocery baskets, and random walks on two graphs."""

from cbow_gpu.settings.recipes.base import Recipe, get_max_dim, select_by_size
from cbow_gpu.settings.schema import Options, Settings
from cbow_gpu.settings.stats import MISSING_VALUE_MARKERS, CorpusStats, VocabularyStats

ITEMS_DEFAULTS: Options = {
    "stop_words": MISSING_VALUE_MARKERS,
    "window_kind": "before",
    "window": 8,
    "negatives": 30,
    "ns_exponent": 0.5,
    "sample": 0.0,
    "vectors": "blend",
}
EVENT_OPTIONS = "--column ITEM --group-by USER --order-by TIME"
ORDER_OPTIONS = {"radius", "window", "window_kind", "context"}  # setting one implies that order is significant
PASSES = 45  # per distinct adjacent pair: walks on a sparse graph repeat pairs, and more passes would overfit
LARGE_EVENTS, LARGE_EXPONENT = 1e6, 0.25  # above LARGE_EVENTS events, the number of passes decreases
MIN_EXAMPLES = 20_000  # lower bound on training examples, since a small catalogue has few distinct pairs
MIN_PASSES, MAX_EPOCHS = 0.3, 40
MAX_DIM = 128
MIN_COUNTS = (50e6, 5), (5e6, 2), (0, 1)  # (token count, min_count): rare items are dropped only to save memory


class ItemsRecipe(Recipe):
    max_line_window = 16

    def infer_order_options(self, corpus: CorpusStats, overrides: Options) -> Options:
        is_inferred = corpus.looks_unordered and not overrides.keys() & ORDER_OPTIONS
        return {"radius": "line"} if corpus.has_sets or is_inferred else {}

    def infer_model_options(self, settings: Settings) -> Options:
        return super().infer_model_options(settings) | ({"window_kind": "around"} if settings.radius == "line" else {})

    def infer_reading_options(self, token_count: int, corpus: CorpusStats) -> Options:
        return {"min_count": select_by_size(MIN_COUNTS, token_count)}

    def infer_training_options(self, settings: Settings, vocabulary: VocabularyStats, overrides: Options) -> Options:
        """Return `dim` and `epochs` for `vocabulary`. Repeated adjacent pairs reduce the number of passes.

        If less than one pass is needed, `settings.lr` is scaled down instead, unless `overrides` sets `epochs`.
        """
        event_count = max(vocabulary.token_count, 1)
        pass_count = (
            PASSES
            * vocabulary.count_distinct_pairs()
            / event_count
            * min(1, LARGE_EVENTS / event_count) ** LARGE_EXPONENT
        )
        pass_count = max(pass_count, MIN_EXAMPLES / event_count, MIN_PASSES)
        options: Options = {"dim": min(MAX_DIM, get_max_dim(vocabulary.word_count))}
        options["epochs"] = min(max(round(pass_count), 1), MAX_EPOCHS)
        if pass_count < 1 and "epochs" not in overrides:
            options["lr"] = float(f"{settings.lr * pass_count:.2g}")
        return options

    def get_short_line_advice(self, settings: Settings) -> str:
        return f"If each row is one event, use {EVENT_OPTIONS}; if it is a list, --separator"
