"""The base recipe, with the model-dependent and corpus-dependent defaults that all recipes share."""

from typing import NamedTuple

from cbow_gpu.settings.schema import MAX_WINDOW, Options, Settings
from cbow_gpu.settings.stats import CorpusStats, VocabularyStats

SKIP_GRAM_LR, ADAGRAD_LR, MAX_SGD_LR = 0.025, 0.2, 1.0  # SKIP_GRAM_LR is word2vec's default
WORDS_PER_DIM, DIM_STEP = 4, 16  # these limit `dim` for a small vocabulary


class HeadDefaults(NamedTuple):
    """The defaults that apply when an option replaces the recipe's head."""

    batch_size: int | None  # None if a batch's gradient is a sum, so that the engine may choose any size
    negatives: int
    lr: float  # per example

    def get_lr(self, settings: Settings) -> float:
        if settings.optimizer == "adagrad":
            return ADAGRAD_LR
        return min(self.lr * (settings.batch_size or self.batch_size), MAX_SGD_LR) if self.batch_size else self.lr


_LOGISTIC, _SOFTMAX = HeadDefaults(None, 5, 0.05), HeadDefaults(128, 32, 0.03)
HEAD_DEFAULTS = {
    "negative-sampling": _LOGISTIC,
    "hierarchical-softmax": _LOGISTIC,
    "softmax": _SOFTMAX,
    "sampled-softmax": _SOFTMAX,
}


class Recipe:
    """A set of defaults. The `infer_` methods override `defaults`; `overrides` has priority over both."""

    max_line_window = MAX_WINDOW  # with --radius line. A longer line is shuffled, and read with a sliding window

    def __init__(self, defaults: Options) -> None:
        self.defaults = defaults

    def infer_order_options(self, corpus: CorpusStats, overrides: Options) -> Options:
        """Return the defaults that depend on whether the lines of `corpus` are unordered sets.

        `overrides` holds the user's and the inherited options, which a subclass may use to disable order inference.
        """
        return {"radius": "line"} if corpus.has_sets else {}

    def infer_model_options(self, settings: Settings) -> Options:
        """Return the defaults that change when the architecture in `settings` differs from the recipe's."""
        options: Options = {}
        if settings.window_kind == "skip-gram" or settings.radius == "line":
            options["context"] = "mean"
        if settings.head != "negative-sampling" or settings.context == "concat" or not settings.train_embeddings:
            options["vectors"] = "input"
        if settings.subwords or not settings.train_embeddings:
            options["spelling"] = False
        recipe_settings = Settings(**self.defaults)
        head, recipe_head = HEAD_DEFAULTS[settings.head], HEAD_DEFAULTS[recipe_settings.head]
        if head != recipe_head:
            options |= {"batch_size": head.batch_size, "negatives": head.negatives}
        if (head, settings.optimizer) != (recipe_head, recipe_settings.optimizer):
            options["lr"] = head.get_lr(settings)
        elif settings.window_kind == "skip-gram" and head == _LOGISTIC:
            options["lr"] = SKIP_GRAM_LR
        return options

    def infer_corpus_options(self, settings: Settings, corpus: CorpusStats, overrides: Options) -> Options:
        """Return the defaults derived from the known fields of `corpus`, given the `settings` resolved so far.

        `overrides`, the user's and the inherited options, is passed to `infer_training_options`.
        """
        options: Options = {"tokenizer": "whitespace"} if corpus.is_tokenized else {}  # tokens are taken as given
        if corpus.token_kind == "ids":
            options["spelling"] = False
        if settings.radius == "line":
            max_line_length = corpus.vocabulary.max_line_length if corpus.vocabulary else MAX_WINDOW + 1
            options["window"] = min(self.max_line_window, max_line_length - 1)
        if corpus.token_count is not None:
            options |= self.infer_reading_options(corpus.token_count, corpus)
        if corpus.vocabulary:
            options |= self.infer_training_options(settings, corpus.vocabulary, overrides)
            if settings.head == "sampled-softmax":
                options["negatives"] = min(settings.negatives, corpus.vocabulary.row_count // 2)
        return options

    def infer_reading_options(self, token_count: int, corpus: CorpusStats) -> Options:
        """Return the defaults for building the vocabulary of a `corpus` of `token_count` tokens."""
        return {}

    def infer_training_options(self, settings: Settings, vocabulary: VocabularyStats, overrides: Options) -> Options:
        """Return the training defaults derived from `vocabulary`. The base recipe has none.

        `settings` holds the values resolved so far, and `overrides` the user's and the inherited options.
        """
        return {}

    def get_short_line_advice(self, settings: Settings) -> str:
        """Return the hint for the error raised when no line has more than `settings.min_context` words."""
        return (
            "Use a larger corpus"
            if settings.boundary == "none"
            else "If the text continues across lines, use --boundary none"
        )


def get_max_dim(word_count: int) -> int:
    """Return the maximum `dim` for a vocabulary of `word_count` words."""
    return DIM_STEP * max(1, word_count // WORDS_PER_DIM // DIM_STEP)


def select_by_size(steps: tuple[tuple[float, int], ...], token_count: int) -> int:
    """Return the value of the first (minimum token count, value) pair in `steps` that `token_count` reaches."""
    return next(value for minimum, value in steps if token_count >= minimum)
