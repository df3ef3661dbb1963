"""Detection of hard-wrapped text, whose line ends are layout rather than boundaries.

Each sample is classified separately, since the books of a collection may be wrapped differently.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from cbow_gpu.corpus.documents import END_OF_DOCUMENT
from cbow_gpu.settings.schema import Boundary

SAMPLE_LENGTH, SAMPLE_STRIDE = 1 << 13, 1 << 20  # characters; about 100 wrapped lines, to estimate their width
MIN_LINES = 8  # per sample; fewer lines could have equal lengths by chance
MIN_WIDTH, MAX_WIDTH = 25, 200  # characters; from a newspaper column to a wide terminal
WIDTH_TOLERANCE = 0.95  # fraction of the width; manually wrapped or edited lines are slightly shorter

# Fractions of the lines, tuned on 68 German novels, Moby-Dick, GCIDE and Wikipedia, both wrapped and unwrapped.
LOW_FRACTION, MEDIUM_FRACTION, HIGH_FRACTION, VERY_HIGH_FRACTION = 0.3, 0.5, 0.8, 0.95

_SENTENCE_END = re.compile(r"[.!?…。।؟]\W{0,2}$")
_INNER_PUNCTUATION = re.compile(r"\w[.,;] ")


class _LineEnd(NamedTuple):
    line: str
    has_blank_after: bool
    next_word: str


def count_boundary_votes(buffers: Iterable[str], votes: Counter[Boundary]) -> Iterator[str]:
    """Yield `buffers` unchanged, and count each line end in `votes` under the boundary detected for its sample."""
    for text in buffers:
        for start in range(0, len(text), SAMPLE_STRIDE):
            sample = text[start : start + SAMPLE_LENGTH]
            ends = [end for part in sample.split(END_OF_DOCUMENT) if "\n" in part for end in _iter_line_ends(part)]
            if ends:
                votes[_detect_boundary(ends)] += len(ends) * min(SAMPLE_STRIDE, len(text) - start) // len(sample)
        yield text


def _iter_line_ends(document: str) -> Iterator[_LineEnd]:
    lines = [(index, line.rstrip()) for index, line in enumerate(document.split("\n")) if line.strip()]
    for (index, line), (next_index, next_line) in pairwise(lines):
        yield _LineEnd(line, next_index > index + 1, next_line.split(maxsplit=1)[0])


def _detect_boundary(ends: list[_LineEnd]) -> Boundary:
    if fmean(end.has_blank_after for end in ends) > VERY_HIGH_FRACTION:  # double spacing
        return "none" if _are_lines_wrapped(ends) else "line"
    return "paragraph" if _are_lines_wrapped([end for end in ends if not end.has_blank_after]) else "line"


def _are_lines_wrapped(ends: list[_LineEnd]) -> bool:
    """Return whether the lines of `ends` break mid-sentence, where the next word would exceed the wrap width."""
    mid_sentence = [end for end in ends if not _SENTENCE_END.search(end.line[-3:])]
    if len(mid_sentence) < max(MIN_LINES, LOW_FRACTION * len(ends)):
        return False
    width = _estimate_wrap_width([end.line for end in mid_sentence])
    if not MIN_WIDTH <= width <= MAX_WIDTH or _are_lines_records(mid_sentence):
        return False
    return fmean(len(end.line) + 1 + len(end.next_word) > width for end in mid_sentence) > HIGH_FRACTION


def _estimate_wrap_width(lines: list[str]) -> int:
    """Estimate the wrap width of `lines`.

    Prose uses the median length, since OCR output has no exact right margin. Unpunctuated text uses a high percentile,
    since an exact margin is its only evidence of wrapping.
    """
    is_prose = fmean(bool(_INNER_PUNCTUATION.search(line)) for line in lines) > LOW_FRACTION
    lengths = sorted(map(len, lines))
    return (
        lengths[len(lines) // 2] if is_prose else int(WIDTH_TOLERANCE * lengths[int(VERY_HIGH_FRACTION * len(lines))])
    )


def _are_lines_records(ends: list[_LineEnd]) -> bool:
    """Return whether the lines of `ends` are independent records.

    Titles, verses and log lines start with a capital or a digit. Generated lines have a fixed token count or length.
    """
    words = [end.line.split() for end in ends]
    return (
        fmean(end.next_word[0].isupper() or end.next_word[0].isdigit() for end in ends) > HIGH_FRACTION
        or _compute_mode_fraction(list(map(len, words))) > HIGH_FRACTION
        or _compute_mode_fraction([len(" ".join(line)) for line in words]) > MEDIUM_FRACTION
    )


def _compute_mode_fraction(values: list[int]) -> float:
    return max(Counter(values).values()) / len(values)
