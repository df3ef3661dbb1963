"""Automatic detection of `--boundary` from line wrapping."""

import re
import textwrap
from collections import Counter

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.corpus.documents import ReadReport
from cbow_gpu.corpus.text.wrapping import count_boundary_votes

from helpers import SAMPLE, run_cli, write_file

SENTENCES = SAMPLE.read_text("utf-8").splitlines()
PARAGRAPHS = [" ".join(SENTENCES[start : start + 12]) for start in range(0, len(SENTENCES), 12)]
UNPUNCTUATED = re.sub(r"[^a-z ]", "", " ".join(SENTENCES).lower())


def wrap_paragraphs(width, separator="\n\n"):
    return separator.join(textwrap.fill(paragraph, width) for paragraph in PARAGRAPHS)


def make_ocr_text():
    """Return SENTENCES as OCR-like text: line lengths vary, and every sixth line is joined as if dehyphenated."""
    lines = textwrap.wrap(" ".join(SENTENCES), 50)
    return "".join(line + (" " if index % 6 == 0 else "\n") for index, line in enumerate(lines))


def make_random_lines(min_word_count, max_word_count):
    rng = np.random.default_rng(0)
    return "\n".join(
        " ".join(rng.choice(UNPUNCTUATED.split(), rng.integers(min_word_count, max_word_count + 1))) for _ in range(500)
    )


TEXTS = {
    "40 columns": (wrap_paragraphs(40), "paragraph"),
    "70 columns": (wrap_paragraphs(70), "paragraph"),
    "no blank lines": (wrap_paragraphs(100, "\n"), "paragraph"),
    "indented": (textwrap.indent(wrap_paragraphs(70), "    "), "paragraph"),
    "no punctuation": (textwrap.fill(UNPUNCTUATED, 70), "paragraph"),
    "OCR": (make_ocr_text(), "paragraph"),
    "in cells": (wrap_paragraphs(70, "\0"), "paragraph"),
    "double-spaced": (wrap_paragraphs(70, "\n").replace("\n", "\n\n"), "none"),
    "sentences": ("\n".join(SENTENCES), "line"),
    "unpunctuated sentences": (re.sub(r"[.,]", "", "\n".join(SENTENCES).lower()), "line"),
    "paragraphs": ("\n".join(PARAGRAPHS), "line"),
    "titles": ("\n".join(line.title() for line in textwrap.wrap(UNPUNCTUATED, 60)), "line"),
    "truncated messages": ("\n".join(UNPUNCTUATED[start:].strip()[:60] for start in range(0, 3000, 29)), "line"),
    "fixed word count": (make_random_lines(10, 10), "line"),
    "variable word count": (make_random_lines(8, 12), "line"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_detected_boundary_matches_text_layout(name):
    (text, expected), votes = TEXTS[name], Counter()
    assert list(count_boundary_votes([text], votes)) == [text]
    assert ReadReport(boundary_votes=votes).detected_boundary == expected


def test_wrapped_and_unwrapped_text_train_identical_vectors():
    texts = (
        write_file("wrapped", wrap_paragraphs(70).replace("\n", "\r\n")),
        write_file("unwrapped", "\n".join(PARAGRAPHS)),
    )
    first, second = (cbow_gpu.train(path, epochs=2, device="cpu").vectors.vectors for path in texts)
    assert np.array_equal(first, second)
    assert "boundary paragraph" in run_cli("train", "wrapped", "--epochs=1").stderr


@pytest.mark.parametrize(("boundary", "expected"), [(None, ["line", "paragraph", "line"]), ("none", ["none"] * 3)])
def test_continued_training_keeps_only_explicit_boundary(boundary, expected):
    models = [cbow_gpu.train(SAMPLE, boundary=boundary, epochs=1, output="model")]
    for path in write_file("wrapped", wrap_paragraphs(70)), SAMPLE:
        models.append(cbow_gpu.train(path, start_from="model", output="model", force=True, epochs=1))
    assert [model.settings.boundary for model in models] == expected
