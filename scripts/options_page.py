#!/usr/bin/env python
"""Generate docs/options.md from `schema.OPTIONS`. A test fails if the page is out of date."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from cbow_gpu.settings import schema
from cbow_gpu.settings.defaults import format_default

PAGE_PATH = Path(__file__).parent.parent / "docs" / "options.md"
INTRODUCTION = """\
# Options

These are all the options of `cbow-gpu train`, with their defaults in each recipe. In Python they are the arguments of
`cbow_gpu.train`, with underscores: `--min-count 3` is `min_count=3`. A *fitted* default follows the corpus, as
[quality](quality.md) explains, and an empty cell means that the option is unset. When you change the kind of model,
some other defaults [follow it](models.md). `cbow-gpu info MODEL` shows the values that a model was trained with.

`scripts/options_page.py` writes this page. For the other commands, see `cbow-gpu COMMAND --help`.
"""


def build_row(name, recipes):
    """Return the table cells of option `name`: its flag, its help text and its default in each of `recipes`."""
    field = schema.OPTIONS[name]
    value_type, help_text = schema.get_value_type(field), field.metadata["help"]
    if get_origin(value_type) is Literal:
        help_text += f" One of: {', '.join(f'`{value}`' for value in get_args(value_type))}."
    return [f"`{schema.format_flag(name)}`", help_text, *(format_default(name, recipe) for recipe in recipes)]


def render_page():
    recipes, lines = get_args(schema.RecipeName), [INTRODUCTION]
    for group in schema.GROUPS:
        names = [name for name, field in schema.OPTIONS.items() if field.metadata["group"] == group]
        rows = [
            ["Option", "Meaning", *recipes],
            ["---"] * (2 + len(recipes)),
            *(build_row(name, recipes) for name in names),
        ]
        lines += [f"## {group}\n", *(f"| {' | '.join(cells)} |".replace("<", "&lt;") for cells in rows), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), "utf-8")
