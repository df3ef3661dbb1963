"""The name, default, range and help text of every training option, shared by the CLI and the Python API."""

import math
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args

Options = dict[str, Any]  # option values by name
Format = Literal["word2vec-text", "word2vec-binary", "glove", "npz", "projector", "csv", "parquet"]
RecipeName = Literal["tuned", "items", "word2vec", "next-word", "sampled-softmax"]
Origin = Literal["user", "inherited", "fitted", "recipe"]  # the layer that supplied a setting's value
Boundary = Literal["line", "paragraph", "none"]
TableChoice = Literal["input", "output", "sum", "blend"]

MAX_WINDOW = 1000

GROUPS = "Common options", "Text", "Model", "Learning", "Running"
COMMON, TEXT, MODEL, LEARNING, RUNNING = GROUPS


def define_option(default: Any, group: str, help: str, low: float = -math.inf, high: float = math.inf) -> Any:
    return field(default=default, metadata={"group": group, "help": help, "low": low, "high": high})


@dataclass(frozen=True)
class Settings:
    """The hyperparameters, which are stored in the model. Recipes override these defaults, which are word2vec's."""

    recipe: RecipeName = define_option(
        "tuned", COMMON, "Preset of defaults for all other options. If unset: tuned for text, items for ids."
    )
    dim: int = define_option(100, COMMON, "Vector dimension.", 1, 2048)
    window: int = define_option(5, COMMON, "Maximum number of context words on each side.", 1, MAX_WINDOW)
    epochs: int = define_option(5, COMMON, "Passes over the corpus.", 1, 10**6)
    min_count: int = define_option(5, COMMON, "Minimum number of occurrences of a vocabulary word.", 1, 10**18)

    tokenizer: Literal["text", "words", "whitespace", "ascii"] = define_option(
        "whitespace", TEXT, "Natural-language words (won't, 3.14), alphanumeric runs, verbatim tokens, or ASCII runs."
    )
    separator: str = define_option(
        "", TEXT, "Delimiter between the items of a basket, such as a comma. Items may then contain spaces."
    )
    keep_case: bool = define_option(False, TEXT, "Do not lower-case the words.")
    stop_words: tuple[str, ...] = define_option((), TEXT, "Exclude the words in this file, ignoring case.")
    boundary: Boundary = define_option(
        "line", TEXT, "Boundary that windows do not cross; paragraph suits hard-wrapped text."
    )
    encoding: str = define_option("utf-8", TEXT, "Encoding of files that have no byte order mark.")
    bad_bytes: Literal["refuse", "skip"] = define_option(
        "refuse", TEXT, "Handling of bytes that are invalid in the encoding."
    )
    max_vocab: int | None = define_option(
        None, TEXT, "Maximum vocabulary size: the most frequent words that reach --min-count are kept.", 2, 2**31
    )
    unknown: bool = define_option(False, TEXT, "Map all out-of-vocabulary words to the token <unk>.")
    phrases: bool = define_option(False, TEXT, "Merge collocations into one token: new_york.")
    phrase_threshold: float = define_option(0.5, TEXT, "Minimum normalised mutual information of a phrase.", 0, 1)

    window_kind: Literal["around", "before", "skip-gram"] = define_option(
        "around",
        MODEL,
        "Predict a word from the surrounding words, the preceding words, or each context word separately.",
    )
    radius: Literal["random", "fixed", "line"] = define_option(
        "random", MODEL, "Window radius: sampled from 1 to --window, always --window, or the whole line, as a set."
    )
    stride: int = define_option(1, MODEL, "Distance in words between consecutive windows.", 1, 10**9)
    context: Literal["mean", "positional", "concat"] = define_option(
        "mean", MODEL, "Combine context vectors by their mean, a position-weighted mean, or concatenation."
    )
    position_dims: int = define_option(0, MODEL, "Number of dimensions with position weights; 0 means all.", 0, 2048)
    subwords: bool = define_option(False, MODEL, "Add character n-grams, so that unseen words get vectors.")
    min_n: int = define_option(3, MODEL, "Minimum n-gram length.", 1, 32)
    max_n: int = define_option(6, MODEL, "Maximum n-gram length.", 1, 32)
    buckets: int = define_option(2_000_000, MODEL, "Hash buckets for n-grams.", 1, 2**31 - 1)
    head: Literal["negative-sampling", "hierarchical-softmax", "softmax", "sampled-softmax"] = define_option(
        "negative-sampling", MODEL, "Output layer that scores the target word."
    )
    negatives: int = define_option(
        5, MODEL, "Negative samples per example, or per batch of sampled softmax.", 1, 10_000
    )
    ns_exponent: float = define_option(
        0.75, MODEL, "Exponent of the word counts in the negative sampling distribution.", -100, 100
    )
    vectors: TableChoice = define_option(
        "input", MODEL, "Table used as word vectors. blend is input + 0.7 * output, both L2-normalised."
    )
    spelling: bool = define_option(
        False, MODEL, "After training, refine each vector with those of similarly spelt words."
    )

    lr: float = define_option(0.05, LEARNING, "Initial learning rate.", 1e-12, 1e12)
    lr_exponent: float = define_option(
        0.0, LEARNING, "Scale each word's learning rate by its frequency to minus this power.", 0, 1
    )
    output_std: float = define_option(
        0.0, LEARNING, "Standard deviation of frequent words' initial output rows. Above 0, inputs start at 0.", 0, 10
    )
    schedule: Literal["linear", "constant"] = define_option("linear", LEARNING, "Learning rate schedule.")
    sample: float = define_option(
        1e-3,
        LEARNING,
        "Subsampling threshold: words above this relative frequency are randomly dropped; 0 disables it.",
        0,
        1,
    )
    optimizer: Literal["sgd", "adagrad"] = define_option("sgd", LEARNING, "The update rule.")
    batch_size: int | None = define_option(None, LEARNING, "Examples per update, in the array engine.", 1, 2**20)
    gradient: Literal["undivided", "exact"] = define_option(
        "undivided",
        LEARNING,
        "Apply the full gradient of the mean to each context word, as word2vec does, or the exact gradient.",
    )
    train_embeddings: bool = define_option(
        True, LEARNING, "Train the input vectors, or keep their random initial values."
    )
    freeze: bool = define_option(False, LEARNING, "With --start-from, do not update the vectors of existing words.")
    seed: int = define_option(1, LEARNING, "Random seed for weight initialisation and all sampling.", 0, 2**63 - 1)

    @property
    def has_items(self) -> bool:
        """Whether the keys are items rather than words."""
        return self.recipe == "items"

    @property
    def has_baskets(self) -> bool:
        """Whether each line is an unordered set of items."""
        return self.has_items and self.radius == "line"

    @property
    def has_word_outputs(self) -> bool:
        """Whether the output table has a row for each word, as wide as its input row."""
        return self.head != "hierarchical-softmax" and self.context != "concat"

    @property
    def allows_output_std(self) -> bool:
        """Whether input rows can be zero-initialised: they are trained, including the input row of every target."""
        return self.head == "negative-sampling" and self.train_embeddings and self.window_kind != "before"

    @property
    def slot_count(self) -> int:
        """The number of context positions: `window` on each side of the target, or on one side for "before"."""
        return self.window if self.window_kind == "before" else 2 * self.window

    @property
    def position_width(self) -> int:
        """The number of dimensions that have position weights."""
        return (self.position_dims or self.dim) if self.context == "positional" else 0

    @property
    def requires_full_windows(self) -> bool:
        """Whether a window that is truncated by a boundary is dropped."""
        return self.window_kind == "before" and self.radius == "fixed"

    @property
    def min_context(self) -> int:
        """The minimum number of context words in an example."""
        return self.window if self.requires_full_windows else 1


@dataclass(frozen=True)
class Run:
    """The options of one run that are not stored as settings: input, output, device and checkpoints."""

    output: Path | None = define_option(None, COMMON, "Model file. By default, an unused name derived from the corpus.")
    column: tuple[str, ...] = define_option(
        (), COMMON, "Table column that contains the text or the item. May be repeated."
    )
    group_by: tuple[str, ...] = define_option(
        (), TEXT, "User, session or basket column of an event table. May be repeated."
    )
    order_by: str | None = define_option(
        None, TEXT, "Timestamp column of an event table. If unset, each group is a set."
    )
    include: tuple[str, ...] = define_option(
        (), TEXT, "In directories and archives, read only files that match this glob. May be repeated."
    )
    device: str = define_option("auto", COMMON, "auto, cpu, cuda or cuda:N.")
    force: bool = define_option(False, COMMON, "Overwrite an existing model or checkpoint.")
    engine: Literal["auto", "array", "fused"] = define_option(
        "auto", RUNNING, "Training engine; auto selects fused where it is supported."
    )
    threads: int | None = define_option(None, RUNNING, "CPU threads. By default, one per available core.", 1, 1024)
    warps: int | None = define_option(
        None, RUNNING, "Groups of four examples that a GPU trains concurrently.", 1, 2**16
    )
    deterministic: bool = define_option(
        False, RUNNING, "Produce identical vectors in every run, at some cost in speed."
    )
    checkpoint_every: int | None = define_option(
        None, RUNNING, "Checkpoint every N epochs, instead of every minute.", 1
    )
    resume: bool = define_option(False, RUNNING, "Resume from the checkpoint, which supplies all unset options.")
    start_from: Path | None = define_option(None, RUNNING, "Warm start from this model or external vector file.")
    validation: Path | None = define_option(
        None, RUNNING, "Validation corpus, whose loss is reported after each epoch."
    )
    hold_out: bool = define_option(False, RUNNING, "Hold out each history's last item, for evaluate --next-item.")
    report_every: int | None = define_option(None, RUNNING, "Also report the mean loss of every N batches.", 1)


OPTIONS: dict[str, Field[Any]] = {option.name: option for option in (*fields(Run), *fields(Settings))}


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def get_value_type(option: Field[Any]) -> Any:
    """Return the type of `option` without None: `int` for `int | None`."""
    return get_args(option.type)[0] if type(None) in get_args(option.type) else option.type
