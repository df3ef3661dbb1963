"""Selection of the settings that a warm start inherits from the existing model."""

from dataclasses import asdict

from cbow_gpu.runtime.errors import OptionError
from cbow_gpu.settings.recipes import RECIPES
from cbow_gpu.settings.schema import Options, Origin, Settings, format_flag

IMMUTABLE_OPTIONS = "dim", "subwords", "min_n", "max_n", "buckets"  # these define the layout of existing rows
PER_RUN_OPTIONS = "epochs", "min_count", "max_vocab", "sample", "encoding", "bad_bytes", "freeze", "seed"
REFITTED_OPTIONS = "boundary", "lr"  # corpus-dependent, so they are inherited only if a user set them
RECIPE_INDEPENDENT_OPTIONS = (
    *IMMUTABLE_OPTIONS,
    "tokenizer",
    "separator",
    "keep_case",
    "stop_words",
    "boundary",
    "phrases",
    "phrase_threshold",
    "vectors",
    "spelling",
)

# An option is not inherited if one of the options that it depends on changes.
OPTION_DEPENDENCIES = {
    "keep_case": ("tokenizer",),
    "position_dims": ("context",),
    "negatives": ("head",),
    "ns_exponent": ("head",),
    "batch_size": ("head", "optimizer"),
    **dict.fromkeys(("output_std", "lr_exponent"), ("head", "optimizer", "window_kind", "train_embeddings")),
    "lr": ("head", "optimizer", "batch_size", "window_kind"),
}


def inherit_from_model(old_settings: Settings, origins: dict[str, Origin], user_options: Options) -> Options:
    """Return `old_settings` as options, except those that are corpus-specific or invalidated by `user_options`.

    `origins` gives the origin of each old setting: REFITTED_OPTIONS are inherited only if a user set them.
    """
    old_options = asdict(old_settings)
    check_immutable_options(old_options, user_options)
    if user_options.get("recipe", old_settings.recipe) == old_settings.recipe:
        names, new_options = [name for name in old_options if name not in PER_RUN_OPTIONS], old_options | user_options
    else:
        names, new_options = list(RECIPE_INDEPENDENT_OPTIONS), RECIPES[user_options["recipe"]].defaults | user_options
    new_settings = Settings(**new_options)

    excluded = {
        name
        for name, dependencies in OPTION_DEPENDENCIES.items()
        if any(getattr(new_settings, dependency) != old_options[dependency] for dependency in dependencies)
    }
    excluded |= {name for name in REFITTED_OPTIONS if origins[name] in ("fitted", "recipe")}
    if "line" in (old_settings.radius, new_settings.radius):
        excluded.add("window")
    if new_settings.radius == "line" != old_settings.radius and old_settings.window_kind == "before":
        excluded.add("window_kind")  # a set has no order
    if new_settings.window_kind == "skip-gram" or new_settings.radius == "line":
        excluded |= {"context", "position_dims"}
    if old_settings.vectors != "input" and not new_settings.has_word_outputs:
        excluded.add("vectors")
    return {name: old_options[name] for name in names if name not in excluded}


def inherit_from_vectors(dim: int, has_case: bool, has_phrases: bool, user_options: Options) -> Options:
    """Return the options for a warm start from external vectors of size `dim`, which become the input table.

    `has_case` and `has_phrases` describe their keys, so that the corpus is tokenized to match. Raise OptionError if
    `user_options` sets another `dim` or enables `subwords`.
    """
    options: Options = {"dim": dim, "subwords": False}
    check_immutable_options(options, user_options)
    # The vectors of new words are derived from output rows, so those must have no random component.
    return options | {
        "output_std": 0.0,
        "lr_exponent": 0.0,
        "vectors": "input",
        "spelling": False,
        "keep_case": has_case,
        "phrases": has_phrases,
    }


def check_immutable_options(old_options: Options, user_options: Options) -> None:
    for name in old_options.keys() & user_options.keys() & set(IMMUTABLE_OPTIONS):
        if user_options[name] != old_options[name]:
            raise OptionError(
                f"{format_flag(name)} must stay {old_options[name]}, as in --start-from, got {user_options[name]}."
            )
