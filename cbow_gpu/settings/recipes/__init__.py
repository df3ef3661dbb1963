"""Recipes: named sets of defaults. A recipe that fits its defaults to the corpus is defined in a separate module."""

from cbow_gpu.settings.recipes.base import Recipe
from cbow_gpu.settings.recipes.items import ITEMS_DEFAULTS, ItemsRecipe
from cbow_gpu.settings.recipes.tuned import TUNED_DEFAULTS, TunedRecipe
from cbow_gpu.settings.schema import Options

# As in papers and tutorials: no words are dropped, every window is complete, and the gradient is exact.
_REFERENCE_DEFAULTS: Options = {
    "radius": "fixed",
    "boundary": "none",
    "min_count": 1,
    "sample": 0.0,
    "gradient": "exact",
    "schedule": "constant",
}
RECIPES: dict[str, Recipe] = {
    "word2vec": Recipe({}),
    "tuned": TunedRecipe(TUNED_DEFAULTS),
    "items": ItemsRecipe(ITEMS_DEFAULTS),
    "next-word": Recipe(
        _REFERENCE_DEFAULTS
        | {"tokenizer": "ascii", "window_kind": "before", "window": 3, "context": "concat", "head": "softmax"}
        | {"dim": 10, "train_embeddings": False, "lr": 0.03, "batch_size": 1, "epochs": 200}
    ),
    "sampled-softmax": Recipe(
        _REFERENCE_DEFAULTS
        | {"tokenizer": "words", "window": 2, "head": "sampled-softmax", "negatives": 32, "optimizer": "adagrad"}
        | {"dim": 128, "max_vocab": 50_000, "unknown": True, "lr": 1.0, "batch_size": 128}
    ),
}
