"""The default recipe for text. docs/quality.md lists the corpora on which it was tuned, and its scores."""

from typing import NamedTuple

from cbow_gpu.settings.recipes.base import Recipe, get_max_dim, select_by_size
from cbow_gpu.settings.schema import Options, Settings
from cbow_gpu.settings.stats import CorpusStats, VocabularyStats

TUNED_DEFAULTS: Options = {
    "tokenizer": "text",
    "context": "positional",
    "vectors": "blend",
    "spelling": True,
    "window": 8,
    "ns_exponent": 0.6,
    "negatives": 6,
    "lr": 0.08,
    "lr_exponent": 0.2,
    "output_std": 0.12,
}
REFERENCE_TOKENS = 17e6  # token count of the largest corpus on which the recipe was tuned
EPOCHS_EXPONENT, MIN_EPOCHS, MAX_EPOCHS = 0.26, 2, 100
SAMPLE_EXPONENT, MIN_SAMPLE = 0.75, 3e-5
DIMS = (2e6, 160), (50_000, 96), (0, 32)  # (minimum token count, dim)
MIN_COUNTS = (100_000, 5), (1000, 2), (0, 1)  # (minimum token count, min_count)
LARGE_TOKENS, LARGE_WINDOW = 10e6, 11  # a wider window gains on Wikipedia, and not on corpora a third of its size
LR_EPOCHS_EXPONENT = 0.5  # given more epochs than were fitted, a lower rate scores higher
MAX_POSITION_DIMS = 32  # and at most a third of `dim`
SUBWORD_WINDOW, SUBWORD_SIZES = 6, {"min_n": 4, "max_n": 5}  # each context n-gram costs a row update


class TrainingSchedule(NamedTuple):
    """The epochs and the subsampling threshold for a corpus of REFERENCE_TOKENS."""

    epochs: float
    sample: float


# With a zero-initialised output table, the loss plateaus for the first epochs. `output_std` and its related settings
# were tuned for the recipe's default architecture; all others are zero-initialised.
RANDOM_INIT_SCHEDULE, ZERO_INIT_SCHEDULE = TrainingSchedule(5.3, 6e-5), TrainingSchedule(13, 5e-5)
ZERO_INIT_OPTIONS: Options = {"output_std": 0.0, "lr_exponent": 0.0, "negatives": 3, "lr": 0.06}


class TunedRecipe(Recipe):
    def infer_model_options(self, settings: Settings) -> Options:
        is_averaged = settings.window_kind == "around" and settings.radius != "line" and settings.context != "concat"
        is_basic_sgd = settings.optimizer == "sgd" and not settings.subwords
        has_random_init = settings.output_std and settings.allows_output_std and is_averaged and is_basic_sgd
        return ({} if has_random_init else ZERO_INIT_OPTIONS) | super().infer_model_options(settings)

    def infer_reading_options(self, token_count: int, corpus: CorpusStats) -> Options:
        return {"min_count": select_by_size(MIN_COUNTS, token_count), "boundary": corpus.boundary}

    def infer_training_options(self, settings: Settings, vocabulary: VocabularyStats, overrides: Options) -> Options:
        """Return the defaults for `vocabulary`. Fewer tokens give more `epochs`, higher `sample` and lower `dim`.

        `settings` holds the architecture and the learning rate resolved so far. A `dim`, `epochs` or n-gram length in
        `overrides` changes the defaults that depend on it.
        """
        size_ratio = REFERENCE_TOKENS / max(vocabulary.token_count + vocabulary.earlier_token_count, 1)
        word_count = max(vocabulary.word_count, 1)
        schedule = RANDOM_INIT_SCHEDULE if settings.output_std else ZERO_INIT_SCHEDULE
        epochs = min(max(round(schedule.epochs * size_ratio**EPOCHS_EXPONENT), MIN_EPOCHS), MAX_EPOCHS)
        # The bound 2 / word_count prevents subsampling in a small vocabulary whose words are all equally frequent.
        sample = min(max(schedule.sample * size_ratio**SAMPLE_EXPONENT, MIN_SAMPLE, 2 / word_count), 1)
        dim = min(select_by_size(DIMS, vocabulary.token_count), get_max_dim(word_count))
        dim = overrides.get("dim", max(dim, settings.position_dims))
        options = {"dim": dim, "epochs": epochs, "sample": float(f"{sample:.2g}")}
        if settings.output_std and vocabulary.token_count >= LARGE_TOKENS and settings.radius != "line":
            options["window"] = LARGE_WINDOW
        if settings.output_std and overrides.get("epochs", 0) > epochs:
            options["lr"] = float(f"{settings.lr * (epochs / overrides['epochs']) ** LR_EPOCHS_EXPONENT:.2g}")
        if settings.subwords:
            options |= {"window": SUBWORD_WINDOW} if settings.radius != "line" else {}
            options |= {} if overrides.keys() & SUBWORD_SIZES else SUBWORD_SIZES
        if settings.context == "positional":
            options["position_dims"] = min(MAX_POSITION_DIMS, -(-dim // 3))
        return options
