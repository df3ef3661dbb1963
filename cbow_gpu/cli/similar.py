"""Commands for nearest-neighbour queries and model comparison."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from cbow_gpu.cli.arguments import (
    Among,
    Device,
    Force,
    Json,
    ModelPath,
    ResultCount,
    check_not_an_input,
    load_model,
    read_input_lines,
    read_keys,
)
from cbow_gpu.cli.output import decode_argument, print_diagnostic, print_json, print_ranking, print_result, print_table
from cbow_gpu.runtime.errors import OptionError, UnknownWordError

if TYPE_CHECKING:
    from cbow_gpu.model.vectors import Vectors

MAX_UNSHARED_KEYS = 8  # listed by `compare`, per model


def similar(
    model: ModelPath,
    words: Annotated[list[str] | None, Argument(help="If omitted, read from standard input.")] = None,
    n: ResultCount = 10,
    mean: Annotated[bool, Option("--mean", help="List the neighbours of the mean of WORDS.")] = False,
    among: Among = None,
    min_count: Annotated[int, Option(min=0, metavar="N", help="List only keys with a count of at least N.")] = 0,
    all_keys: Annotated[bool, Option("--all", help="Write the neighbours of every key to --output.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="A .parquet or .csv file.")] = None,
    force: Force = False,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """List the nearest neighbours of each of WORDS, by cosine similarity."""
    if all_keys != bool(output) or (all_keys and (words or mean or as_json)):
        raise OptionError(
            f"--all and --output require each other, but only {'--all' if all_keys else '--output'} was given."
            if all_keys != bool(output)
            else f"--all cannot be combined with {'WORDS' if words else '--mean' if mean else '--json'}."
        )
    vectors = load_model(model, vectors_only=True).vectors
    options: dict[str, Any] = {"topn": n, "among": read_keys(among), "min_count": min_count, "device": device}
    if output:
        check_not_an_input(output, model, among)
        vectors.export_neighbours(output, force=force, **options)
        print_diagnostic(f"Wrote the neighbours of {len(vectors):,} keys to {output}.")
        return
    print_neighbours = partial(
        _print_neighbours, vectors, partial(vectors.most_similar_batch, **options), mean, as_json
    )
    if words:
        unknown_count = print_neighbours(list(map(decode_argument, words)), has_headings=len(words) > 1 and not mean)
    else:
        queries = (
            [line] if vectors.has_index_for(line) else line.split() for line in read_input_lines("a word") if line
        )
        unknown_count = sum(print_neighbours(words, has_headings=True) for words in queries)
    raise Exit(1 if unknown_count else 0)


def _print_neighbours(
    vectors: "Vectors",
    search: Callable[[list[list[str]]], list[Any]],
    mean: bool,
    as_json: bool,
    words: list[str],
    has_headings: bool,
) -> int:
    """Print the results of `search` for those `words` that are in `vectors`, and return the number of unknown words.

    `mean` combines the words into one query. `as_json` prints JSON lines; otherwise, `has_headings` prints each query
    above its results.
    """
    known_words = []
    for word in words:
        try:
            vectors.get_vector(word)
            known_words.append(word)
        except UnknownWordError as error:
            print_diagnostic(error)
    queries = [known_words] if mean and known_words else [[word] for word in known_words]
    for query, result in zip(queries, search(queries), strict=True):
        if as_json:
            print_json(
                key=query if mean else query[0], neighbours=[{"key": key, "score": score} for key, score in result]
            )
            continue
        if has_headings:
            print_result(f"{' + '.join(query)}:")
        print_ranking(result, "  " * has_headings)
    return len(words) - len(known_words)


def analogy(
    model: ModelPath,
    a: str,
    b: str,
    c: str,
    n: ResultCount = 5,
    cosmul: Annotated[bool, Option("--cosmul", help="Rank by 3CosMul instead of 3CosAdd.")] = False,
) -> None:
    """Solve the analogy: A is to B as C is to each result."""
    vectors = load_model(model, vectors_only=True).vectors
    search = vectors.most_similar_cosmul if cosmul else vectors.most_similar
    print_ranking(search([decode_argument(b), decode_argument(c)], [decode_argument(a)], n))


def compare(
    first: ModelPath,
    second: ModelPath,
    n: ResultCount = 20,
    min_count: Annotated[int, Option(min=0, metavar="N", help="Minimum count of a word in both models.")] = 0,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """List the words whose usage differs most between two models.

    A word's shift is the distance between its aligned vectors, in standard deviations above that of words of similar
    frequency.
    """
    from cbow_gpu.vectors import comparison

    first_vectors, second_vectors = (load_model(path, vectors_only=True).vectors for path in (first, second))
    for result in comparison.compare(first_vectors, second_vectors, n, min_count, device):
        if as_json:
            print_json(**result._asdict())
            continue
        print_result(f"{result.word}  shift {result.shift:.1f}, distance {result.distance:.2f}")
        rows = zip((first, second), result.counts, result.neighbours, strict=True)
        print_table(
            ((path, f"{count:,} times" if count else "", ", ".join(map(str, keys))) for path, count, keys in rows),
            "  ",
        )
    if as_json:
        return
    print_diagnostic(
        f"Random variation rarely causes a shift above {comparison.CHANCE_SHIFT}. Below that, check the neighbours."
    )
    for path, vectors, other_vectors in (first, first_vectors, second_vectors), (second, second_vectors, first_vectors):
        if words := comparison.find_unshared_keys(vectors, other_vectors, MAX_UNSHARED_KEYS):
            print_diagnostic(f"Not compared, since only {path} has them: {', '.join(map(str, words))} ...")
