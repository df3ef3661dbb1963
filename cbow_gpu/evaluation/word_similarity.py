"""Analogies and word pairs, by gensim's rules: case is folded, and an entry with an unknown word is skipped."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np

from cbow_gpu.evaluation.datasets import Pair, read_analogies, read_pairs
from cbow_gpu.evaluation.metrics import Score, compute_spearman
from cbow_gpu.io.keys import Key
from cbow_gpu.runtime.backend import Backend
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.vectors.search import normalize_rows, search_nearest

MAX_VOCABULARY = 300_000  # the default number of most frequent words that are used
ANSWER_CANDIDATE_COUNT = 5  # more than one, since the nearest rows may be the question's words in another case
_PART_OF_SPEECH_TAG = re.compile(r"[-_/|][A-Z]{1,5}$")


def evaluate_analogies(backend: Backend, path: Path, keys: Sequence[Key], matrix: np.ndarray) -> Score:
    """Score questions `a b c d`. One is correct if d is the word nearest to b - a + c, other than a, b and c.

    Parameters
    ----------
    backend
        Searches for the nearest words.
    path
        A file of `: section` lines and questions.
    keys, matrix
        The words, and their vectors (V, D).

    Returns
    -------
    Score
        The accuracy, in total and for each section.
    """
    questions, unusable = read_analogies(path)
    folded_keys, index = _index_folded_keys(keys)
    folded = [(section, list(map(_fold_case, words))) for section, words in questions]
    if not (covered := [(section, words) for section, words in folded if all(word in index for word in words)]):
        raise _build_coverage_error(path, [word for _, words in questions for word in words], index, keys)
    rows, units = np.array([[index[word] for word in words[:3]] for _, words in covered]), normalize_rows(matrix)
    directions = normalize_rows(units[rows[:, 1]] - units[rows[:, 0]] + units[rows[:, 2]])
    norms, correct_counts = np.ones(len(units), np.float32), Counter[str]()
    results = search_nearest(backend, units, norms, directions, ANSWER_CANDIDATE_COUNT, rows.tolist())
    rankings = (ranking for result in results for ranking in result.to_rankings())
    for (section, words), ranking in zip(covered, rankings, strict=True):
        answers = (folded_keys[row] for row, _ in ranking if folded_keys[row] not in words[:3])
        correct_counts[section] += next(answers, None) == words[3]

    totals, covered_counts = (Counter(section for section, _ in entries) for entries in (questions, covered))
    sections = tuple(
        (name, Score(correct_counts[name] / (covered_counts[name] or np.nan), covered_counts[name], total))
        for name, total in totals.items()
    )
    return Score(correct_counts.total() / len(covered), len(covered), len(questions), unusable, sections)


def evaluate_pairs(backend: Backend, path: Path, keys: Sequence[Key], matrix: np.ndarray) -> Score:
    """Correlate the ratings of word pairs with their cosines.

    Parameters
    ----------
    backend
        Computes the cosines.
    path
        A file of `word word rating` lines.
    keys, matrix
        The words, and their vectors (V, D).

    Returns
    -------
    Score
        Spearman's rho.
    """
    pairs, unusable = read_pairs(path)
    _, index = _index_folded_keys(keys)
    folded = _strip_tags([Pair(_fold_case(first), _fold_case(second), score) for first, second, score in pairs], index)
    if not (covered := [pair for pair in folded if pair.first in index and pair.second in index]):
        raise _build_coverage_error(path, [word for pair in pairs for word in pair[:2]], index, keys)
    rows = np.array([(index[pair.first], index[pair.second]) for pair in covered])
    with backend.activate_device():
        units = backend.to_device(normalize_rows(matrix[rows]))  # (N, 2, D)
        cosines = backend.to_host((units[:, 0] * units[:, 1]).sum(axis=1))
    rho = compute_spearman(cosines, np.array([pair.score for pair in covered]))
    return Score(rho, len(covered), len(pairs), unusable)


def _strip_tags(pairs: list[Pair], index: dict[str, int]) -> list[Pair]:
    """Remove part-of-speech tags, as in cat-n, if every word in `pairs` has one and none is in `index`."""
    tag, words = _PART_OF_SPEECH_TAG, [word for pair in pairs for word in pair[:2]]
    if not all(map(tag.search, words)) or any(word in index for word in words):
        return pairs
    return [Pair(tag.sub("", first), tag.sub("", second), score) for first, second, score in pairs]


def _build_coverage_error(path: Path, words: list[str], index: dict[str, int], keys: Sequence[Key]) -> CbowError:
    unknown = [word for word in dict.fromkeys(words) if _fold_case(word) not in index]
    return CbowError(
        f"Nothing in {path} is covered: each entry has a word that is not among the {len(keys):,} keys, such as "
        f"{', '.join(map(repr, unknown[:3]))}. The first keys are {', '.join(map(repr, keys[:3]))}."
    )


def _fold_case(text: str) -> str:
    return normalize("NFC", text.upper())


def _index_folded_keys(keys: Sequence[Key]) -> tuple[list[str], dict[str, int]]:
    """Return the case-folded `keys`, and a map from each of those to its first row."""
    folded = [_fold_case(str(key)) for key in keys]
    return folded, dict(zip(reversed(folded), reversed(range(len(keys))), strict=True))
