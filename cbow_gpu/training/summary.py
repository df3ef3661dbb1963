"""The summary that is logged at the start of a run."""

import logging
import math
from dataclasses import asdict

from cbow_gpu.corpus.corpus import Corpus
from cbow_gpu.corpus.documents import ReadReport
from cbow_gpu.settings.schema import Settings, format_flag
from cbow_gpu.settings.stats import MISSING_VALUE_MARKERS
from cbow_gpu.training.state import RunState

log = logging.getLogger(__name__)

# Other settings are logged only if they differ from the word2vec defaults.
ALWAYS_LOGGED_SETTINGS = "recipe", "dim", "window", "epochs", "min_count", "lr", "sample", "boundary"
MAX_PREVIEW_WORD_LENGTH = 30  # characters


def log_run_summary(state: RunState, corpus: Corpus, report: ReadReport, engine_description: str) -> None:
    settings, word_count = state.settings, len(corpus.vocabulary)
    setting_entries = [
        f"{format_flag(name)[2:]} {len(value) if isinstance(value, tuple) else value}"
        for name, value in asdict(settings).items()
        if name in ALWAYS_LOGGED_SETTINGS or value not in (getattr(Settings, name), MISSING_VALUE_MARKERS)
    ]
    if read_summary := _format_read_report(report):
        log.info("Read:     %s", read_summary)
    label, token_noun, key_noun = ("Items:", "events", "items") if settings.has_items else ("Text:", "tokens", "words")
    log.info("%-9s %s", label, _format_preview(corpus))
    log.info("Corpus:   %s; %s in the vocabulary", f"{corpus.token_count:,} {token_noun}", f"{word_count:,} {key_noun}")
    if settings.has_items:
        _log_excluded_items(corpus, settings)
        log.info("Order:    %s", "unordered (baskets)" if settings.has_baskets else "ordered (histories)")
    if report.incomplete_row_count:
        log.warning("Skipped %s row(s) with a missing item, group or time.", f"{report.incomplete_row_count:,}")
    log.info("Settings: %s", ", ".join(setting_entries))
    log.info("Training: %s, %s", state.record.device, engine_description)
    if corpus.dropped_token_count and word_count < (settings.max_vocab or 0):
        log.warning(
            "The vocabulary has %s words, fewer than --max-vocab %s: the other words are below --min-count %d.",
            *(f"{word_count:,}", f"{settings.max_vocab:,}", settings.min_count),
        )
    if settings.head == "softmax":
        log.info("A uniform distribution has a loss of ln(V) = %.5f.", math.log(word_count))
    if state.epoch or state.epoch_progress.block_count:
        log.info("Resuming in epoch %d.", state.epoch)


def _log_excluded_items(corpus: Corpus, settings: Settings) -> None:
    """Log the fractions of the items and events of `corpus` that the vocabulary limits in `settings` exclude.

    If any item is excluded, the level is WARNING, so that API users see the message too.
    """
    excluded_count = max(corpus.distinct_token_count - corpus.stats.word_count + settings.unknown, 0)
    cause = "--min-count or --max-vocab" if settings.max_vocab else f"--min-count {settings.min_count}"
    log.log(
        logging.WARNING if excluded_count else logging.INFO,
        "Excluded: %s of the items, and %s of the events%s",
        f"{excluded_count / corpus.distinct_token_count:.1%}",
        f"{corpus.dropped_token_count / corpus.token_count:.1%}",
        f", by {cause}" if excluded_count else "",
    )


def _format_read_report(report: ReadReport) -> str:
    skipped_kinds = ", ".join(f"{count:,} x {kind}" for kind, count in report.skipped_files.items())
    parts = {
        f"{report.file_count:,} file{'s' * (report.file_count != 1)}": report.file_count,
        f"column{'s' * (len(report.columns) > 1)} {', '.join(map(repr, report.columns))}": report.columns,
        f"{report.bad_byte_count:,} bad byte{'s' * (report.bad_byte_count > 1)} skipped": report.bad_byte_count,
        f"{report.skipped_files.total():,} skipped ({skipped_kinds})": report.skipped_files,
    }
    return "; ".join(part for part, applies in parts.items() if applies)


def _format_preview(corpus: Corpus) -> str:
    words = (
        ("{}" if has_row else "[{}]").format(str(word)[:MAX_PREVIEW_WORD_LENGTH])
        for word, has_row in corpus.first_tokens
    )
    legend = "" if all(has_row for _, has_row in corpus.first_tokens) else "  (words in brackets are excluded)"
    separator = " | " if any(" " in str(word) for word, _ in corpus.first_tokens) else " "
    return f"{separator.join(words)} ...{legend}"
