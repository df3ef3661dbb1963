"""Resolution of a run's settings from user options, inherited options, corpus statistics and the recipe."""

from dataclasses import asdict

from cbow_gpu.runtime.errors import CbowError, OptionError
from cbow_gpu.settings import stats, validation
from cbow_gpu.settings.recipes import RECIPES
from cbow_gpu.settings.recipes.items import EVENT_OPTIONS
from cbow_gpu.settings.schema import Options, Origin, RecipeName, Settings

_AMBIGUOUS_TOKEN_ERRORS = {
    "mixed": "Cannot infer whether the tokens are words or ids. Use --recipe tuned for text, or --recipe items "
    "to keep each id verbatim.",
    "separated": "The lines look like delimited lists. For baskets, set the item delimiter, as in --separator ,  "
    f"For a table of events, use {EVENT_OPTIONS}. For text, use --recipe tuned.",
    "events": f"The lines look like a table of events. Use {EVENT_OPTIONS}; without a header, the columns are "
    "column0, column1 and so on. If each line is a sequence of ids, use --recipe items.",
}


def resolve_settings(user_options: Options, inherited: Options, corpus: stats.CorpusStats) -> Settings:
    """Return the settings that `resolve_with_origins` computes from `user_options`, `inherited` and `corpus`."""
    return resolve_with_origins(user_options, inherited, corpus)[0]


def resolve_with_origins(
    user_options: Options, inherited: Options, corpus: stats.CorpusStats
) -> tuple[Settings, dict[str, Origin]]:
    """Return the settings, and the origin of each: the first of these layers that defines it.

    1. `user`: `user_options`.
    2. `inherited`: from a checkpoint, or from the model of a warm start.
    3. `fitted`: derived from the known fields of `corpus`, and from the model architecture.
    4. `recipe`: the recipe's default.
    """
    overrides = inherited | user_options
    recipe_name = overrides.get("recipe") or _infer_recipe(corpus, overrides)
    recipe = RECIPES[recipe_name]
    fitted: Options = {"recipe": recipe_name} | recipe.infer_order_options(corpus, overrides)
    fitted |= recipe.infer_model_options(Settings(**recipe.defaults | fitted | overrides))
    fitted |= recipe.infer_corpus_options(Settings(**recipe.defaults | fitted | overrides), corpus, overrides)
    settings = Settings(**recipe.defaults | fitted | overrides)

    validation.check_effects(settings, user_options)
    validation.check_compatibility(settings)
    if corpus.vocabulary:
        _check_corpus(settings, corpus.vocabulary)
    layers: dict[Origin, Options] = {
        "recipe": asdict(settings),
        "fitted": fitted,
        "inherited": inherited,
        "user": user_options,
    }
    return settings, {option: origin for origin, layer in layers.items() for option in layer}


def _infer_recipe(corpus: stats.CorpusStats, overrides: Options) -> RecipeName:
    if corpus.token_kind == "ids" and overrides.get("tokenizer", "whitespace") == "whitespace":
        return "items"
    if corpus.token_kind in _AMBIGUOUS_TOKEN_ERRORS and "tokenizer" not in overrides:
        raise CbowError(_AMBIGUOUS_TOKEN_ERRORS[corpus.token_kind])
    return "tuned"


def _check_corpus(settings: Settings, vocabulary: stats.VocabularyStats) -> None:
    if vocabulary.max_line_length <= max(settings.min_context, 1):
        required_count, advice = settings.min_context + 1, RECIPES[settings.recipe].get_short_line_advice(settings)
        raise CbowError(
            f"The corpus has no complete window: no line has {required_count} known words "
            f"(the longest has {vocabulary.max_line_length}). {advice}."
        )
    if settings.head == "sampled-softmax" and settings.negatives > vocabulary.row_count:
        raise OptionError(
            f"--negatives must be at most the vocabulary size ({vocabulary.row_count}) with --head sampled-softmax, "
            f"got {settings.negatives}."
        )
