"""A synthetic corpus with known ground-truth similarities.

Each content word belongs to one of 32 topics on a circle, and each line samples its words from around one topic.
Frequencies follow Zipf's law, and a third of the tokens are function words, which have no topic.
"""

from pathlib import Path

import numpy as np

TOPIC_COUNT, FUNCTION_WORD_COUNT, LINE_LENGTH = 32, 20, 20


def write_corpus(path: Path, token_count: int, word_count: int, seed: int = 0) -> Path:
    """Write `token_count` tokens, sampled from about `word_count` distinct words, to `path`, and return `path`.

    `seed` initialises the random number generator.
    """
    rng, words_per_topic = np.random.default_rng(seed), word_count // TOPIC_COUNT
    vocabulary = np.array(
        [f"w{i}" for i in range(words_per_topic * TOPIC_COUNT)] + [f"f{i}" for i in range(FUNCTION_WORD_COUNT)], object
    )
    with path.open("w") as file:
        for start in range(0, token_count // LINE_LENGTH, 50_000):
            shape = min(50_000, token_count // LINE_LENGTH - start), LINE_LENGTH
            topics = rng.integers(TOPIC_COUNT, size=(shape[0], 1)) + rng.normal(0, 2, shape).round().astype(int)
            content_ids = _sample_zipf(rng, words_per_topic, shape) * TOPIC_COUNT + topics % TOPIC_COUNT
            function_ids = -1 - _sample_zipf(rng, FUNCTION_WORD_COUNT, shape)
            lines = vocabulary[np.where(rng.random(shape) < 1 / 3, function_ids, content_ids)]
            file.writelines(" ".join(line) + "\n" for line in lines.tolist())
    return path


def write_pairs(path: Path, word_count: int) -> Path:
    """Write word pairs from the more frequent half of `word_count` words to `path`, scored by -(topic distance)."""
    rng = np.random.default_rng(1)
    first, second = rng.integers(max(word_count // TOPIC_COUNT // 2, 1), size=(2, 2000)) * TOPIC_COUNT
    topic, distance = rng.integers(TOPIC_COUNT, size=2000), rng.integers(1, 8, size=2000)
    rows = zip(first + topic, second + (topic + distance) % TOPIC_COUNT, -distance, strict=True)
    path.write_text("".join(f"w{a}\tw{b}\t{score}\n" for a, b, score in rows))
    return path


def _sample_zipf(rng: np.random.Generator, size: int, shape: tuple[int, int]) -> np.ndarray:
    """Sample an array of `shape` from `rng`: integers i < `size`, with probability proportional to 1 / (i + 1)."""
    weights = 1 / np.arange(1, size + 1)
    return rng.choice(size, shape, p=weights / weights.sum())
