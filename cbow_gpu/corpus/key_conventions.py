"""Detection of the case and phrase conventions of another tool's keys, so that text can be tokenized to match."""

import re
from collections.abc import Sequence

from cbow_gpu.io.keys import Key

MIN_KEY_FRACTION = 0.01  # below this fraction, keys with capitals or underscores are special tokens such as UNK

_TWO_WORDS = re.compile(r"([^\W_]+)_([^\W_]+)")


def has_cased_keys(keys: Sequence[Key], threshold: float = MIN_KEY_FRACTION) -> bool:
    """Return whether the fraction of `keys` that have a capital letter exceeds `threshold`."""
    return sum(key != key.lower() for key in map(str, keys)) > threshold * len(keys)


def detect_phrases(keys: Sequence[Key]) -> list[tuple[str, str]]:
    pairs = [(match[1], match[2]) for key in map(str, keys) if "_" in key and (match := _TWO_WORDS.fullmatch(key))]
    return pairs if len(pairs) > MIN_KEY_FRACTION * len(keys) else []
