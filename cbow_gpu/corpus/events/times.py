"""Format detection for timestamps that are stored as text. DuckDB parses them."""

from typing import Any

from cbow_gpu.runtime.errors import CbowError

_TIME_FORMATS = "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%H:%M:%S %z", "%H:%M:%S %Z"
_MONTH_NAME_FORMATS = [
    date.replace("%b", month)
    for date in ("%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%d/%b/%Y", "%b %d %Y", "%b %d, %Y", "%a, %d %b %Y", "%Y-%b-%d")
    for month in ("%b", "%B")
]
_NUMERIC_DATE_TEMPLATES = [f"%1{separator}%2{separator}{year}" for separator in "/.-" for year in ("%y", "%Y")] + [
    "%1 %2, %Y"
]
_SHORT_YEAR_FIRST = ["%y-%m-%d", "%y/%m/%d", "%y.%m.%d"]
_YEAR_FIRST = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"]
_OTHER_FORMATS = [
    "%a %b %d %H:%M:%S %Y",
    "%a %b %d %H:%M:%S %z %Y",
    "%Y%m%dT%H%M%S",
    "%Y-%m-%dT%H:%M%z",
    "%Y-%m",
    *_TIME_FORMATS[:6],
]

# The regular expression is needed because a cast would parse 12/1/20 as the year 12.
_NUMBER_OR_ISO = (
    r"coalesce(try_cast(time_text AS DOUBLE), "
    r"CASE WHEN regexp_matches(time_text, '^\d{4}\D') THEN epoch(try_cast(time_text AS TIMESTAMPTZ)) END)"
)
# %Y also accepts two-digit years, so dates before about the year 1000 are treated as unparsed.
_PARSER = "nullif(greatest(epoch(try_strptime(time_text, '{}')), -3e10), -3e10)"
# Timestamps of one shape, such as 9/9/9 9:9, are assumed to share a format. Only the minimum and maximum are sampled.
_SHAPE = r"regexp_replace(regexp_replace(time_text, '\d{1,2}', '9', 'g'), '[a-zA-Z]', 'a', 'g')"


def build_timestamp_sql(database: Any, column: str) -> str:
    """Return an SQL expression that converts `events.time_text` to a number.

    Raise CbowError, naming `column`, if a timestamp in `database` is unparsable or ambiguous.
    """
    unparsed = f"FROM events WHERE time_text IS NOT NULL AND {_NUMBER_OR_ISO} IS NULL"
    shapes = database.sql(f"SELECT [min(time_text), max(time_text)] {unparsed} GROUP BY {_SHAPE} LIMIT 1000").fetchall()
    samples = [text for (texts,) in shapes for text in texts]
    if not samples:
        return _NUMBER_OR_ISO
    orders = [
        [date.replace("%1", a).replace("%2", b) for date in _NUMERIC_DATE_TEMPLATES]
        for a, b in (("%m", "%d"), ("%d", "%m"))
    ]
    *year_last, year_first = (_build_parser_sql(database, samples, dates) for dates in (*orders, _SHORT_YEAR_FIRST))
    parsers = list(dict.fromkeys([*year_last, year_first]))
    failures = [
        database.sql(f"SELECT time_text {unparsed} AND {parser} IS NULL LIMIT 1").fetchall() for parser in parsers
    ]
    valid_parsers = [parser for parser, failure in zip(parsers, failures, strict=True) if not failure]
    hint = "Format the times as 2026-03-17 09:00, or as numbers."
    if not valid_parsers:
        raise CbowError(f"--order-by cannot parse {failures[0][0][0][:60]!r} in column {column!r} as a time. {hint}")
    first_parser = valid_parsers[0]
    if year_first in valid_parsers[1:] and _compute_time_span(database, year_first) > _compute_time_span(
        database, first_parser
    ):
        valid_parsers.remove(year_first)  # it parses days as years
    if any(_has_order_conflict(database, first_parser, other) for other in valid_parsers[1:]):
        raise CbowError(
            f"--order-by column {column!r} is ambiguous: {samples[0]!r} could have the year, the day or the month "
            f"first. {hint}"
        )
    return first_parser


def _build_parser_sql(database: Any, samples: list[str], numeric_dates: list[str]) -> str:
    dates = [*_YEAR_FIRST, *numeric_dates, *_MONTH_NAME_FORMATS]
    datetimes = [
        f"{date}{separator}{time}" for date in dates for separator in (" ", ", ", ":") for time in _TIME_FORMATS
    ]
    formats = [*dates, *datetimes, *_OTHER_FORMATS]
    count_expressions = ", ".join(f"count(try_strptime(text, '{format}'))" for format in formats)
    matches = database.execute(f"SELECT {count_expressions} FROM unnest(?) AS samples(text)", [samples]).fetchall()[0]
    parsers = [_PARSER.format(format) for format, count in zip(formats, matches, strict=True) if count]
    return f"coalesce({', '.join([_NUMBER_OR_ISO, *parsers])})"


def _compute_time_span(database: Any, parser: str) -> float:
    return database.sql(f"SELECT max({parser}) - min({parser}) FROM events").fetchall()[0][0]


def _has_order_conflict(database: Any, first: str, second: str) -> bool:
    times = f"SELECT DISTINCT {first} AS first, {second} AS second FROM events"
    inversion_query = f"SELECT 1 FROM ({times}) QUALIFY second < lag(second) OVER (ORDER BY first) LIMIT 1"
    return bool(database.sql(inversion_query).fetchall())
