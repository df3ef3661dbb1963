"""The statistics of a corpus to which defaults are fitted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from cbow_gpu.settings.schema import Boundary

# The inferred token type of a corpus. All except "words" and "ids" are ambiguous, and require an explicit option.
TokenKind = Literal["words", "ids", "mixed", "separated", "events"]

MISSING_VALUE_MARKERS = "#n/a", "<na>", "\\n", "n/a", "nan", "none", "null"  # in lower case


@dataclass(frozen=True)
class VocabularyStats:
    row_count: int
    word_count: int  # words that occur in the corpus: a warm start may add other rows
    token_count: int  # occurrences of those words
    max_line_length: int
    earlier_token_count: int = 0  # tokens on which the existing rows of a warm start were trained
    # Counts the distinct pairs of adjacent tokens. It is lazy, since it reads the corpus.
    count_distinct_pairs: Callable[[], int] = field(default=lambda: 0, repr=False)


@dataclass(frozen=True)
class CorpusStats:
    """The corpus statistics computed so far. The settings needed for each field depend only on earlier fields."""

    is_tokenized: bool = False  # passed as lists of tokens
    token_kind: TokenKind = "words"
    has_sets: bool = False  # the options declare that each line is unordered
    looks_unordered: bool = False  # inferred from the first lines
    token_count: int | None = None  # rare words included
    boundary: Boundary = "line"  # inferred from the line breaks
    vocabulary: VocabularyStats | None = None
