"""Formatting of each option's default in each recipe, for `--help` and the reference page."""

from dataclasses import asdict
from functools import cache

from cbow_gpu.settings.resolve import resolve_settings
from cbow_gpu.settings.schema import OPTIONS, Options
from cbow_gpu.settings.stats import CorpusStats, VocabularyStats

FITTED = "fitted"

# Two dissimilar corpora, for which every data-dependent default has different values.
_SAMPLE_CORPORA = (
    CorpusStats(token_count=900, boundary="paragraph", vocabulary=VocabularyStats(100, 100, 900, 40, 0, lambda: 900)),
    CorpusStats(token_count=10**9, vocabulary=VocabularyStats(10**6, 10**6, 10**9, 40, 0, lambda: 10**6)),
)


def format_default(name: str, recipe: str) -> str:
    """Return the default of option `name` in `recipe` as text: FITTED if data-dependent, and empty if unset."""
    values = {settings.get(name, OPTIONS[name].default) for settings in _resolve_sample_settings(recipe)}
    if len(values) > 1:
        return FITTED
    value = values.pop()
    if isinstance(value, bool):
        return "on" if value else "off"
    return " ".join(value) if isinstance(value, tuple) else "" if value is None else str(value)


@cache
def _resolve_sample_settings(recipe: str) -> list[Options]:
    return [asdict(resolve_settings({"recipe": recipe}, {}, corpus)) for corpus in _SAMPLE_CORPORA]
