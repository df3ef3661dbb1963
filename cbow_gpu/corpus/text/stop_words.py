"""Parsing of stop word files."""

import re
from pathlib import Path

from cbow_gpu.io import archives


def read_stop_words(path: Path) -> list[str]:
    """Return the words in `path`, delimited by whitespace, commas or semicolons.

    A standalone `#` or `|` starts a comment, as in published stop word lists.
    """
    uncommented = (re.split(r"(?<!\S)[#|](?!\S)", line)[0] for line in archives.iter_text_lines(path))
    return [word for line in uncommented for word in re.findall(r"[^\s,;]+", line)]
