"""Validation of option values and option combinations. Each error message names the option."""

import codecs
import numbers
import os
import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from cbow_gpu.runtime.devices import parse_device
from cbow_gpu.runtime.errors import OptionError
from cbow_gpu.settings.schema import OPTIONS, Options, Settings, format_flag, get_value_type

_GENSIM_EQUIVALENTS = {  # gensim 3 and 4 parameter names, and their equivalents
    **dict.fromkeys(("sentences", "corpus_iterable", "corpus_file"), "the first argument, as in train(sentences)"),
    "vector_size": "dim",
    "size": "dim",
    "iter": "epochs",
    "alpha": "lr",
    "negative": "negatives",
    "workers": "threads",
    "max_final_vocab": "max_vocab",
    "max_vocab_size": "max_vocab",
    "bucket": "buckets",
    "sg": 'window_kind="skip-gram"',
    "hs": 'head="hierarchical-softmax"',
    "shrink_windows": 'radius="fixed"',
    "min_alpha": "schedule",
    "callbacks": "progress",
    "compute_loss": "model.record.losses, which is always recorded",
}


def validate_options(options: Options) -> Options:
    """Return the entries of `options` that are not None, range-checked and converted to their declared types."""
    validated = {name: _validate_option(name, value) for name, value in options.items() if value is not None}
    parse_device(validated.get("device", "auto"))
    if "separator" in validated:
        validated["separator"] = validated["separator"].replace("\\t", "\t")  # accept the escape sequence
        if not validated["separator"] or re.search(r"[\r\n\0]", validated["separator"]):
            raise OptionError(
                f"--separator must be non-empty and contain no newline or NUL, got {validated['separator']!r}."
            )
    if "encoding" in validated:
        try:
            b"\0\0\0\0".decode(validated["encoding"])
        except (LookupError, ValueError):
            raise OptionError(f"--encoding must be a Python text codec, got {validated['encoding']!r}.") from None
        validated["encoding"] = codecs.lookup(validated["encoding"]).name
    return validated


def validate_count(name: str, value: Any) -> int:
    """Return `value` as an int. Raise OptionError, naming the parameter `name`, unless it is a non-negative integer."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < 0:
        raise OptionError(f"{name} must be a non-negative integer, got {repr(value)[:40]}.")
    return int(value)


def _validate_option(name: str, value: Any) -> Any:
    if name not in OPTIONS:
        suggestions = (
            [_GENSIM_EQUIVALENTS[name]] if name in _GENSIM_EQUIVALENTS else get_close_matches(name, OPTIONS, 1)
        )
        hint = f"Did you mean {suggestions[0]}?" if suggestions else f"The options are: {', '.join(sorted(OPTIONS))}."
        raise OptionError(f"There is no option {name!r}. {hint}")
    value_type, limits = get_value_type(OPTIONS[name]), OPTIONS[name].metadata
    if get_origin(value_type) is Literal:
        if value not in get_args(value_type):
            raise OptionError(f"{format_flag(name)} must be one of {', '.join(get_args(value_type))}, got {value!r}.")
        return value
    if get_origin(value_type) is tuple:
        return _validate_strings(name, value)
    accepted_types: Any = {int: numbers.Integral, float: numbers.Real, Path: (str, os.PathLike)}.get(
        value_type, value_type
    )
    if not isinstance(value, accepted_types) or isinstance(value, bool) != (value_type is bool):
        raise OptionError(f"{format_flag(name)} must be of type {value_type.__name__}, got {value!r}.")
    if value_type in (int, float) and not limits["low"] <= value <= limits["high"]:
        bound = f"at most {limits['high']:,}" if value > limits["high"] else f"at least {limits['low']:,}"
        raise OptionError(f"{format_flag(name)} must be {bound}, got {value}.")
    return value_type(value)


def _validate_strings(name: str, value: Any) -> tuple[str, ...]:
    """Return `value`, the string or iterable passed for option `name`, as a tuple of unique strings.

    Integers are accepted, since pandas column names may be integers.
    """
    values = [value] if isinstance(value, str | int) else list(value) if isinstance(value, Iterable) else [value]
    if not all(isinstance(item, str | int) for item in values):
        raise OptionError(f"{format_flag(name)} must be a string or a list of strings, got {repr(value)[:60]}.")
    return tuple(sorted(set(map(str, values))) if name == "stop_words" else dict.fromkeys(map(str, values)))


def check_effects(settings: Settings, user_options: Collection[str]) -> None:
    """Raise OptionError if an option named in `user_options` has no effect with `settings`."""
    has_averaging = settings.subwords or (settings.context != "concat" and settings.window_kind != "skip-gram")
    requirements = {
        "keep_case": (
            settings.tokenizer != "whitespace" or not settings.keep_case,
            "with --tokenizer whitespace, which keeps case",
        ),
        "position_dims": (settings.context == "positional", "without --context positional"),
        "phrase_threshold": (settings.phrases, "without --phrases"),
        "negatives": (settings.head in ("negative-sampling", "sampled-softmax"), f"with --head {settings.head}"),
        "ns_exponent": (settings.head == "negative-sampling", f"with --head {settings.head}"),
        "gradient": (has_averaging, "when no vectors are averaged"),
    } | dict.fromkeys(("min_n", "max_n", "buckets"), (settings.subwords, "without --subwords"))
    for name, (has_effect, condition) in requirements.items():
        if name in user_options and not has_effect:
            raise OptionError(f"{format_flag(name)} has no effect {condition}.")


def check_compatibility(settings: Settings) -> None:
    """Raise OptionError if `settings` contains incompatible options."""
    conflicts = {
        f"--window-kind skip-gram is incompatible with --context {settings.context}: each context is a single word.": (
            settings.window_kind == "skip-gram" and settings.context != "mean"
        ),
        f"--radius line is incompatible with --context {settings.context}: a set has no positions.": (
            settings.radius == "line" and settings.context != "mean"
        ),
        f"--vectors {settings.vectors} is incompatible with "
        f"{'--context concat' if settings.context == 'concat' else f'--head {settings.head}'}: "
        "it requires one output row of size --dim per word.": (
            settings.vectors != "input" and not settings.has_word_outputs
        ),
        "--vectors output is incompatible with --subwords, which have only input rows.": (
            settings.vectors == "output" and settings.subwords
        ),
        "--spelling is incompatible with --subwords, which already uses n-grams.": (
            settings.spelling and settings.subwords
        ),
        f"--output-std {settings.output_std} requires --head negative-sampling, --train-embeddings "
        f"and a two-sided window, got --head {settings.head}, --window-kind {settings.window_kind} "
        f"and train_embeddings={settings.train_embeddings}.": (settings.output_std and not settings.allows_output_std),
        f"--position-dims must be at most --dim ({settings.dim}), got {settings.position_dims}.": (
            settings.position_dims > settings.dim
        ),
        f"--min-n must be at most --max-n ({settings.max_n}), got {settings.min_n}.": settings.min_n > settings.max_n,
    }
    for message, is_violated in conflicts.items():
        if is_violated:
            raise OptionError(message)
