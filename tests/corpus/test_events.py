"""Grouping of event tables into histories, and timestamp parsing."""

from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas
import polars
import pyarrow
import pytest

import cbow_gpu
from cbow_gpu.corpus.sharding import Shard
from cbow_gpu.runtime.errors import CbowError

from helpers import open_source, run_cli, write_file

# In chronological order, which differs from the lexical order of the formatted strings.
TIMES = [datetime(2025, 9, 2, 9), datetime(2025, 9, 2, 13), datetime(2025, 9, 13, 1), datetime(2025, 10, 1, 8)]
TIMES += [datetime(2026, 1, 5, 7)]
ROW_ORDER = [3, 0, 4, 2, 1]
OPTIONS = {"columns": ("item",), "group_by": ("user",), "order_by": "time"}


def read_histories(source, **options):
    return sorted(line for batch in open_source(source, **OPTIONS | options).documents for line in batch if line)


def make_event_table(times, users=("a",)):
    return pandas.DataFrame(
        [{"user": user, "item": index, "time": times[index]} for index in ROW_ORDER for user in users]
    )


TIME_FORMATTERS = {
    "ISO": datetime.isoformat,
    "minutes": "{:%Y-%m-%dT%H:%M}".format,
    "zones": lambda time: time.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=12 - time.hour))).isoformat(),
    "Z": "{:%Y-%m-%dT%H:%M:%S.000Z}".format,
    "American": lambda time: f"{time.month}/{time.day}/{time.year} {time.hour}:00",
    "short year": "{:%m/%d/%y %I:%M %p}".format,
    "European": "{:%d.%m.%Y %H:%M:%S}".format,
    "named": "{:%b %d, %Y %I:%M %p}".format,
    "mail": "{:%a, %d %b %Y %H:%M:%S +0000}".format,
    "web log": "{:%d/%b/%Y:%H:%M:%S +0200}".format,
    "mixed": lambda time: time.isoformat() if time.month == 9 else f"{time:%d %B %Y}",
    "steps": lambda time: 8 + TIMES.index(time),
    "nanoseconds": lambda time: 2**60 + TIMES.index(time),
    "fractions": lambda time: 9.5 + TIMES.index(time) / 4,
}


@pytest.mark.parametrize("name", TIME_FORMATTERS)
def test_group_events_sorts_chronologically_for_each_time_format(name):
    frame = make_event_table(list(map(TIME_FORMATTERS[name], TIMES)))
    frame.to_csv("events.csv", index=False)
    assert read_histories(frame) == [[0, 1, 2, 3, 4]] and read_histories("events.csv") == [list("01234")]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["1/2/2026", "2/1/2026", "3/1/2026", "1/3/2026", "1/4/2026"], "day or the month"),
        ([*"1234", "soon"], "'soon'"),
        (["#N/A"] * 5, "columns are not empty"),
    ],
)
def test_group_events_rejects_ambiguous_invalid_or_missing_times(times, message):
    with pytest.raises(CbowError, match=message):
        read_histories(make_event_table(times))


def test_group_events_matches_across_table_types():
    frame = make_event_table(TIMES, ["a", "b"])
    frame.to_parquet("events.parquet")
    frame.to_json("events.jsonl", orient="records", lines=True, date_format="iso")
    categorical = polars.from_pandas(frame).with_columns(polars.col("user").cast(polars.Categorical))
    other_sources = frame.astype({"user": "category", "item": float}), pyarrow.table(frame), frame.to_dict("records")
    for source in frame, polars.from_pandas(frame), categorical, *other_sources, "events.parquet", "events.jsonl":
        assert [list(map(int, line)) for line in read_histories(source)] == [[0, 1, 2, 3, 4]] * 2


def test_group_events_sorts_stably_across_files_batches_and_shards(monkeypatch):
    monkeypatch.setattr("cbow_gpu.corpus.events.grouping.ARROW_BATCH_SIZE", 100)
    rng = np.random.default_rng(0)
    frame = pandas.DataFrame(
        {"user": rng.integers(9, size=9000), "item": range(9000), "time": rng.integers(3, size=9000)}
    )
    write_file("days/a.parquet", frame[:5000].to_parquet())
    write_file("days/b.parquet", frame[5000:].astype({"user": float}).to_parquet())
    expected = sorted(frame.sort_values("time", kind="stable").groupby("user")["item"].agg(list))
    assert read_histories("days") == expected
    assert sorted(line for rank in range(3) for line in read_histories("days", shard=Shard(rank, 3))) == expected


def test_group_events_counts_incomplete_rows_and_preserves_leading_zeros():
    rows = "1,007,1\n1,7,2\n1,,3\nNULL,9,4\n1,8,\n01,7,1\n01,007,2\n"
    result = run_cli(
        "train", write_file("e.csv", f"user,item,time\n{rows}"), "--group-by=user", "--order-by=time", "-o", "m"
    )
    assert "Skipped 3 row(s)" in result.stderr and "recipe items" in result.stderr
    assert sorted(cbow_gpu.load("m").vocabulary.words) == ["007", "7"]
    assert read_histories("e.csv") == [["007", "7"], ["7", "007"]]


def test_group_by_without_order_by_produces_baskets():
    frame = pandas.DataFrame({"user": [1] * 4, "day": [1, 1, 2, 2], "item": ["rye bread", "tea", "tea", "soda"]})
    assert read_histories(frame, group_by=("user", "day"), order_by=None) == [["rye bread", "tea"], ["tea", "soda"]]
    assert cbow_gpu.train(frame, column="item", group_by="user").settings.radius == "line"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'user', 'item', 'time'.*--column ITEM --group-by USER --order-by TIME"),
        ({"column": "item"}, "--group-by USER"),
        ({"group_by": "user"}, "one --column must name the item"),
        ({"column": "item", "order_by": "time"}, "without --group-by"),
        ({"column": "item", "group_by": "usr"}, "Did you mean 'user'"),
    ],
    ids=str,
)
def test_train_rejects_id_table_and_names_required_options(options, message):
    with pytest.raises(CbowError, match=message):
        cbow_gpu.train(make_event_table(TIMES), **options)


@pytest.mark.parametrize(("old_order_by", "new_order_by"), [("time", None), (None, "time")])
def test_continued_training_rejects_changed_order_by(old_order_by, new_order_by):
    cbow_gpu.train(make_event_table(TIMES), column="item", group_by="user", order_by=old_order_by, output="old")
    with pytest.raises(CbowError, match="--order-by, or set --radius"):
        cbow_gpu.train(make_event_table(TIMES), column="item", group_by="user", order_by=new_order_by, start_from="old")


def test_evaluation_detects_event_table_with_unknown_extension():
    make_event_table(range(10**9, 10**9 + 5), range(3)).to_csv("u.data", sep="\t", index=False)
    write_file("u.tsv", Path("u.data").read_bytes())
    options = {"column": "item", "group_by": "user", "order_by": "time", "epochs": 2}
    first, second = (cbow_gpu.train("u.data", validation=name, **options) for name in ("u.data", "u.tsv"))
    assert first.record.validation_losses == second.record.validation_losses
    with pytest.raises(CbowError, match="appears to be a table of events"):
        first.evaluate_next_item("u.data")


def test_group_events_rejects_ambiguous_two_digit_year():
    with pytest.raises(CbowError, match="could have the year"):
        read_histories(make_event_table(["26/03/29", "26/03/30", "26/03/31", "26/04/01", "26/04/02"]))
