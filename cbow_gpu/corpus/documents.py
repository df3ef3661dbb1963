"""The types shared by all readers: documents, read options and the read report. No window spans two documents."""

import codecs
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from cbow_gpu.io.keys import Key
from cbow_gpu.runtime.errors import OptionError
from cbow_gpu.settings.schema import Boundary, Options
from cbow_gpu.settings.validation import validate_options

END_OF_DOCUMENT = "\0"  # never occurs in decoded text

# A batch of documents: a text buffer of any size with END_OF_DOCUMENT after each document, or one token list for each.
Documents = str | Iterable[Iterable[Key]]


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8"
    skip_bad_bytes: bool = False
    columns: tuple[str, ...] = ()
    separator: str = ""
    group_by: tuple[str, ...] = ()
    order_by: str | None = None
    collect_group_keys: bool = False  # whether to fill ReadReport.group_keys

    def __post_init__(self) -> None:
        if self.order_by and not self.group_by:
            raise OptionError(
                f"--order-by {self.order_by} has no effect without --group-by, which names the user or session column."
            )

    @classmethod
    def from_options(cls, options: Options, separator: str) -> "ReadOptions":
        """Return the options for reading a trained model's input, from `separator` and the input `options` of train."""
        if unknown_names := options.keys() - {"column", "group_by", "order_by", "encoding"}:
            raise OptionError(
                f"Unknown option {unknown_names.pop()!r}: expected column, group_by, order_by or encoding."
            )
        validated = validate_options(options)
        return cls(columns=validated.pop("column", ()), separator=separator, **validated)


@dataclass
class ReadReport:
    file_count: int = 0
    skipped_files: Counter[str] = field(default_factory=Counter)  # counts by file kind
    columns: dict[str, None] = field(default_factory=dict)  # ordered set of the columns that were read
    bad_byte_count: int = 0
    incomplete_row_count: int = 0  # event rows with a missing value
    boundary_votes: Counter[Boundary] = field(
        default_factory=Counter
    )  # line ends, counted by the boundary that they imply
    group_keys: Any = None  # if requested, an Arrow table of the `group_by` columns, with one row per history

    @property
    def detected_boundary(self) -> Boundary:
        votes = self.boundary_votes
        if votes["paragraph"] + votes["none"] <= votes["line"]:
            return "line"
        return "none" if votes["none"] > votes["paragraph"] else "paragraph"

    def register_error_handler(self) -> str:
        """Register a codec error handler that drops invalid bytes and updates `bad_byte_count`. Return its name."""

        def skip_invalid_bytes(error: UnicodeError) -> tuple[str, int]:
            assert isinstance(error, UnicodeDecodeError)
            self.bad_byte_count += error.end - error.start
            return "", error.end

        codecs.register_error(name := f"skip-{id(self)}", skip_invalid_bytes)
        return name

    @classmethod
    def from_reports(cls, reports: list["ReadReport"]) -> "ReadReport":
        return cls(
            sum(report.file_count for report in reports),
            sum((report.skipped_files for report in reports), Counter()),
            {name: None for report in reports for name in report.columns},
            sum(report.bad_byte_count for report in reports),
            sum(report.incomplete_row_count for report in reports),
            sum((report.boundary_votes for report in reports), Counter()),
        )
