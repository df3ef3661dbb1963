"""Commands that run a model on texts or histories."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cbow_gpu.cli.arguments import (
    Among,
    Device,
    Encoding,
    ExcludeSeen,
    Force,
    GroupBy,
    ItemColumn,
    Json,
    ModelPath,
    OrderBy,
    ResultCount,
    check_not_an_input,
    load_model,
    read_input_lines,
    read_keys,
)
from cbow_gpu.cli.output import decode_argument, print_diagnostic, print_json, print_ranking, print_result, print_table
from cbow_gpu.runtime import terminal
from cbow_gpu.runtime.errors import OptionError

if TYPE_CHECKING:
    import numpy as np

    from cbow_gpu.evaluation.metrics import NextItemScore, Score


def predict(
    model: ModelPath,
    text: Annotated[
        list[str] | None,
        Argument(
            help='The preceding words or items, or a text with a blank: "the dog _ at the door". '
            "If omitted, each line of standard input is a history."
        ),
    ] = None,
    n: ResultCount = 5,
    word_count: Annotated[
        int | None, Option("--continue", min=1, metavar="N", help="Continue the text for N words.")
    ] = None,
    among: Among = None,
    exclude_seen: ExcludeSeen = False,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """List the most probable next words or items, or the most probable words for a blank."""
    loaded, words = load_model(model), list(map(decode_argument, text or ()))
    options: dict[str, Any] = {"topn": n, "among": read_keys(among), "exclude_seen": exclude_seen, "device": device}
    if word_count:
        if not words or among or exclude_seen:
            raise OptionError(
                f"--continue {word_count} cannot be combined with {f'--among {among}' if among else '--exclude-seen'}."
                if words
                else f"--continue requires TEXT, the prompt to extend by {word_count} word(s), but none was given."
            )
        print_result(" ".join(map(str, [*words, *loaded.continue_text(" ".join(words), word_count, device)])))
        return
    if words:
        query = loaded._get_predictor(device).join_arguments(words)
        histories, rankings = [" ".join(words)], [loaded.predict(query, **options)]
    else:
        histories = list(read_input_lines("a history"))
        rankings = loaded.predict_batch(histories, **options)
    for history, ranking in zip(histories, rankings, strict=True):
        if as_json:
            print_json(history=history, predictions=[{"key": key, "probability": p} for key, p in ranking])
            continue
        if not words:
            print_result(f"{history}:")
        print_ranking(ranking, "" if words else "  ")


def recommend(
    model: ModelPath,
    histories: Annotated[
        Path, Argument(metavar="HISTORIES", help="An event table, or a file with one history per line.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .parquet or .csv file.")],
    n: ResultCount = 10,
    column: ItemColumn = None,
    group_by: GroupBy = None,
    order_by: OrderBy = None,
    among: Among = None,
    exclude_seen: ExcludeSeen = False,
    encoding: Encoding = "utf-8",
    device: Device = "cpu",
    force: Force = False,
) -> None:
    """Write the most probable next items for each of HISTORIES to a table."""
    from cbow_gpu.vectors import tables, writing

    check_not_an_input(output, model, histories, among)
    writing.check_output(output, writing.TABLE_EXTENSIONS, force)
    options: dict[str, Any] = {"column": column, "group_by": group_by, "order_by": order_by, "encoding": encoding}
    batches = load_model(model).recommend_batches(
        histories, n, among=read_keys(among), exclude_seen=exclude_seen, device=device, **options
    )
    tables.write_table(output, terminal.track_progress(batches, None, "rows", len))
    print_diagnostic(f"Wrote the recommendations to {output}.")


def embed(
    model: ModelPath,
    texts: Annotated[Path, Argument(metavar="TEXTS", help="One text per line, or a table. - is standard input.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .npy, .parquet or .csv file.")],
    column: Annotated[list[str] | None, Option(metavar="NAME", help="Text column of a table. May be repeated.")] = None,
    mean: Annotated[bool, Option("--mean", help="Use the unweighted mean of the word vectors.")] = False,
    encoding: Encoding = "utf-8",
    device: Device = "cpu",
    force: Force = False,
) -> None:
    """Write one vector for each line or table row of TEXTS."""
    from cbow_gpu.vectors import writing

    check_not_an_input(output, model, texts)
    writing.check_output(output, writing.MATRIX_EXTENSIONS, force)
    loaded = load_model(model, vectors_only=True)
    batches = loaded.embed_batches(texts, mean, column=column, encoding=encoding, device=device)
    dim, batch_sizes = loaded.vectors.vector_size, list[int]()

    def record_batch_size(batch: "np.ndarray") -> "np.ndarray":
        batch_sizes.append(len(batch))
        return batch

    writing.write_matrix(output, dim, map(record_batch_size, terminal.track_progress(batches, None, "texts", len)))
    print_diagnostic(f"Wrote {sum(batch_sizes):,} vectors of dimension {dim} to {output}.")


def evaluate(
    model: ModelPath,
    analogies: Annotated[list[Path] | None, Option(metavar="FILE", help="Analogies: four words per line.")] = None,
    pairs: Annotated[list[Path] | None, Option(metavar="FILE", help="Two words and a similarity per line.")] = None,
    perplexity: Annotated[list[Path] | None, Option(metavar="FILE", help="Text to compute perplexity on.")] = None,
    next_item: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Histories whose last items are the prediction targets.")
    ] = None,
    column: ItemColumn = None,
    group_by: GroupBy = None,
    order_by: OrderBy = None,
    restrict_vocab: Annotated[int, Option(min=1, metavar="N", help="Use the N most frequent words.")] = 300_000,
    encoding: Encoding = "utf-8",
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Evaluate MODEL on analogies, word similarity, perplexity or next-item prediction.

    --analogies, --pairs, --perplexity and --next-item may each be repeated.
    """
    if not (analogies or pairs or perplexity or next_item):
        raise OptionError("At least one of --analogies, --pairs, --perplexity and --next-item is required.")
    if (column or group_by or order_by) and not next_item:
        raise OptionError("--column, --group-by and --order-by have no effect without --next-item.")
    loaded = load_model(model, vectors_only=not (perplexity or next_item))
    for path in analogies or ():
        _print_score(path, "accuracy", loaded.vectors.evaluate_word_analogies(path, restrict_vocab, device), as_json)
    for path in pairs or ():
        _print_score(path, "Spearman", loaded.vectors.evaluate_word_pairs(path, restrict_vocab, device), as_json)
    for path in perplexity or ():
        _print_score(path, "perplexity", loaded.perplexity(path, device, encoding), as_json)
    for path in next_item or ():
        result = loaded.evaluate_next_item(
            path, device=device, column=column, group_by=group_by, order_by=order_by, encoding=encoding
        )
        _print_next_item_score(path, result, as_json)


def _print_next_item_score(path: Path, result: "NextItemScore", as_json: bool) -> None:
    """Print `result` for the dataset at `path`, with the popularity baseline, as JSON if `as_json` is set."""
    if as_json:
        print_json(file=str(path), **result._asdict())
        return
    print_result(f"{path}: covering {result.covered:,} of {result.total:,}")
    rows = [
        ("", "hit rate at 10", "NDCG at 10"),
        ("this model", f"{result.score:.4f}", f"{result.ndcg:.4f}"),
        ("the most popular items", f"{result.popular_score:.4f}", f"{result.popular_ndcg:.4f}"),
    ]
    print_table(rows, "  ")
    print_result(f"  {result.catalogue:.1%} of the catalogue was recommended.")
    if result.unusable:
        print_diagnostic(f"Excluded {result.unusable:,} histories that have one item or end in a repeated item.")


def _print_score(path: Path, metric: str, result: "Score", as_json: bool) -> None:
    """Print `result` and its sections for the dataset at `path`.

    The output is JSON if `as_json` is set, and otherwise text in which `metric` labels the score.
    """
    if as_json:
        sections = {
            name: {"score": score.score if score.covered else None, "covered": score.covered, "total": score.total}
            for name, score in result.sections
        }
        extras = {name: value for name, value in (("sections", sections), ("unusable", result.unusable)) if value}
        print_json(file=str(path), score=result.score, covered=result.covered, total=result.total, **extras)
        return
    print_result(f"{path}: {metric} {_format_score(result)}, covering {result.covered:,} of {result.total:,}")
    rows = ((name, _format_score(score), f"{score.covered:,} of {score.total:,}") for name, score in result.sections)
    print_table((row for row in rows if row[0]), "  ")  # named sections only


def _format_score(result: "Score") -> str:
    return "n/a" if math.isnan(result.score) else f"{result.score:.4f}"
