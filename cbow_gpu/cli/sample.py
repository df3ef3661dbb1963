"""`cbow-gpu train` with no corpus: a demonstration on the bundled sample corpora."""

from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cbow_gpu.cli.output import format_command_line, print_diagnostic, print_result, print_table

if TYPE_CHECKING:
    from cbow_gpu.model.model import Model

DEMO_WORDS = "dog", "red", "monday", "bread", "queen"
_SAMPLE_OPTIONS = {"tokenizer": "text", "dim": 32, "min_count": 2, "epochs": 100}


def get_corpus_path(options: dict[str, Any]) -> Path:
    """Return the path of the bundled corpus for the recipe in `options`."""
    name = "lighthouse.txt" if options.get("recipe") == "next-word" else "sample.txt"
    return Path(str(files("cbow_gpu.text") / name))


def add_default_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with defaults for a tiny corpus: a small `dim` and many `epochs`.

    `options` is returned unchanged if it has `start_from`, or if its recipe is "tuned" or "next-word".
    """
    keeps_defaults = options.get("recipe", "tuned") in ("tuned", "next-word") or "start_from" in options
    return options if keeps_defaults else _SAMPLE_OPTIONS | options


def print_demo_queries(model: "Model") -> None:
    """Print a text continuation or some nearest neighbours from `model`, and suggest a query command."""
    if model.settings.window_kind == "before":
        corpus_text = get_corpus_path({"recipe": model.settings.recipe}).read_text("utf-8")
        text = " ".join(model.tokenize(corpus_text)[: model.settings.window])
        print_diagnostic()
        print_result(f"{text} -> {' '.join(map(str, model.continue_text(text, 8)))}")
        print_diagnostic(f"Next, try: {format_command_line('cbow-gpu', 'predict', model.path, text)}")
        return
    words = [word for word in DEMO_WORDS if word in model.vectors] or model.vectors.index_to_key[:1]
    print_diagnostic()
    print_table(
        (f"{word}:", ", ".join(str(key) for key, _ in model.vectors.most_similar(word, topn=4))) for word in words
    )
    print_diagnostic()
    print_diagnostic(f"Next, try: {format_command_line('cbow-gpu', 'similar', model.path, words[0])}")
