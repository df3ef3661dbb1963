"""Tests that every table format, archive format and in-memory table yields the word counts of the plain text."""

import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import pandas
import polars
import pyarrow
import pytest
from pyarrow import feather, ipc, parquet

import cbow_gpu
from cbow_gpu.corpus.corpus import scan_corpus
from cbow_gpu.corpus.sharding import Shard
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.schema import Settings

from helpers import SAMPLE, open_source, run_cli, write_file

TEXTS = [
    'The "café" opens; it won\'t close, ever.',
    "बिल्ली सोती है\nand the dog waits",
    "agent 007 has 3.14 cats\tor so",
] * 4
ROWS = [{"id": index, "label": "positive", "text": text} for index, text in enumerate(TEXTS)]
ROWS.insert(2, {"id": 99, "label": "negative", "text": None})
ARROW = pyarrow.Table.from_pylist(ROWS)


def count_words(corpus=None, **options):
    defaults = {"dim": 16, "epochs": 1, "min_count": 1, "sample": 0, "engine": "array", "device": "cpu"}
    vocabulary = cbow_gpu.train(corpus, **defaults | options).vocabulary
    return dict(zip(vocabulary.words, vocabulary.counts.tolist(), strict=True))


@pytest.fixture
def expected_counts():
    words = count_words(write_file("plain.txt", "\n".join(TEXTS)))
    assert words.keys() >= {"café", "won't", "बिल्ली", "007", "3.14"}
    return words


def format_csv(rows=ROWS, header=True, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | dialect)
    writer.writerows([{name: name for name in rows[0]}] * header + rows)
    return text.getvalue()


def capture_bytes(writer):
    writer(sink := io.BytesIO())
    return sink.getvalue()


def write_arrow_stream(sink):
    with ipc.new_stream(sink, ARROW.schema) as stream:
        stream.write_table(ARROW, max_chunksize=5)


def make_tar(members, mode="w:gz"):
    def write_archive(sink):
        with tarfile.open(fileobj=sink, mode=mode) as archive:
            for name, content in members.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))

    return capture_bytes(write_archive)


def make_zip(members):
    def write_archive(sink):
        with zipfile.ZipFile(sink, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return capture_bytes(write_archive)


JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
PLAIN = "\n".join(TEXTS).encode()
PARQUET = capture_bytes(lambda sink: parquet.write_table(ARROW, sink, row_group_size=5))
FILE_CONTENTS = {
    "a.csv": format_csv(),
    "a.tsv": format_csv(delimiter="\t"),
    "[a]*.CSV": format_csv(quoting=csv.QUOTE_ALL),
    "spreadsheet.csv": "\ufeff" + format_csv(delimiter=";", lineterminator="\r\n"),
    "titled.csv": "Reviews of 2020\n\n" + format_csv(),
    "padded-title.csv": "Reviews of 2020;;\r\n;;\r\n" + format_csv(delimiter=";", lineterminator="\r\n") + ";;\r\n",
    "separator-line.csv": "sep=;\n" + format_csv(delimiter=";"),
    "mixed-newlines.csv": format_csv(lineterminator="\r\n") + "  \n77,positive,\n",
    "utf-16.tsv": format_csv(delimiter="\t").encode("utf-16"),
    "no-header.csv": format_csv(header=False),
    "one-column.csv": format_csv([{"text": text} for text in TEXTS]),
    "a.csv.gz": gzip.compress(format_csv().encode()),
    "a.jsonl": JSONL,
    "bom.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n"),
    "a.jsonl.xz": lzma.compress(JSONL.encode()),
    "no-extension": JSONL,
    "a.json": json.dumps(ROWS, indent=1),
    "strings.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "nested.jsonl": "".join(json.dumps({"n": 1, "page": row}) + "\n" for row in ROWS),
    "a.parquet": PARQUET,
    "a.feather": capture_bytes(lambda sink: feather.write_feather(ARROW, sink)),
    "a.arrow": capture_bytes(write_arrow_stream),
    "a.zip": make_zip({"data/a.csv": format_csv()}),
    "a.tar": make_tar({"a.parquet": PARQUET}, "w"),
    "a.tgz": make_tar({"./a.txt.gz": gzip.compress(PLAIN), "._a.txt": b"\0\5\x16\7", "b.png": b"\x89PNG\r\n"}),
    "a.tar.xz": make_tar({"a.txt": PLAIN}, "w:xz"),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_file_formats_match_plain_text_counts(name, expected_counts):
    assert count_words(write_file(name.replace("*", ""), FILE_CONTENTS[name])) == expected_counts


TABLE_FACTORIES = {
    "pandas": lambda: pandas.DataFrame(ROWS),
    "pandas with mixed types": lambda: pandas.DataFrame(ROWS, dtype=object).assign(more=[1, "a", {}] * 4 + [None]),
    "polars": lambda: polars.DataFrame(ROWS),
    "lazy polars": lambda: polars.LazyFrame(ROWS),
    "arrow": lambda: ARROW,
    "arrow stream": lambda: ARROW.to_reader(5),
    "dictionaries": lambda: iter(ROWS),
}


@pytest.mark.parametrize("column", [None, "text", ["Text "]], ids=str)
@pytest.mark.parametrize("name", TABLE_FACTORIES)
def test_in_memory_tables_match_plain_text_counts(name, column, expected_counts):
    assert count_words(TABLE_FACTORIES[name](), column=column) == expected_counts


def test_train_accepts_any_iterable_as_texts(expected_counts):
    for texts in (
        iter(TEXTS),
        np.array(TEXTS),
        pandas.DataFrame(ROWS)["text"],
        polars.DataFrame(ROWS)["text"],
        ARROW["text"],
    ):
        assert count_words(texts=texts) == expected_counts
    for invalid_arguments in ({"texts": "one string"}, {"corpus": TEXTS}, {"corpus": pandas.Series(TEXTS)}, {}):
        with pytest.raises(CbowError, match="texts="):
            count_words(**invalid_arguments)


def test_windows_do_not_cross_rows():
    with pytest.raises(CbowError, match="no complete window"):
        count_words(texts=["a", "b"] * 9, boundary="none")


def test_list_column_is_not_tokenized():
    rows = [{"n": 1, "items": ["New York", "007", "7", None]}, {"n": 2, "items": None}]
    parquet.write_table(pyarrow.Table.from_pylist(rows), "a.parquet"), write_file("a.json", json.dumps(rows))
    for corpus in ("a.parquet", "a.json", rows, pandas.read_parquet("a.parquet"), polars.DataFrame(rows)):
        assert count_words(corpus, column="items") == {"New York": 1, "007": 1, "7": 1}


@pytest.mark.parametrize("name", ['a"); DROP TABLE x; --', "#1", "*", "a.b", "select", "it's"])
def test_column_name_is_not_interpreted_as_sql(name):
    rows = [{"first": "not this one", name: "007 010", "last": "nor this"}] * 3
    parquet.write_table(pyarrow.Table.from_pylist(rows), "a.parquet")
    for path in (write_file("a.csv", format_csv(rows)), write_file("a.json", json.dumps(rows)), "a.parquet"):
        assert count_words(path, column=name) == {"007": 3, "010": 3}


def test_csv_reader_keeps_numeric_cells_as_strings():
    path = write_file("a.csv", "code,text\n1.50,a b\n1e3,a b\n")
    assert count_words(path, column=["code", "text"]).keys() >= {"1.50", "1e3"}


def test_duckdb_extension_downloads_are_disabled(monkeypatch):
    extension_settings, connect = [], duckdb.connect

    def connect_and_record(**options):
        database = connect(**options)
        extension_settings.extend(
            database.sql("select value from duckdb_settings() where name like 'auto%known%'").fetchall()
        )
        return database

    monkeypatch.setattr(duckdb, "connect", connect_and_record)
    count_words(write_file("a.csv", format_csv()))
    assert extension_settings == [("false",), ("false",)]


def test_table_reader_reports_selected_column_and_read_errors():
    assert "1 file; column 'text'" in run_cli("train", write_file("a.csv", format_csv()), "--epochs=1").stderr
    two_column_rows = [row | {"reply": "thank you for writing"} for row in ROWS]
    assert count_words(two_column_rows, column=["text", "reply"])["thank"] == len(two_column_rows)
    for corpus, options, pattern in [
        (two_column_rows, {}, "text in 'text', 'reply'.*--column.*'id', 'label', 'text', 'reply'"),
        (
            write_file("e.csv", "user,item,time\n1,7,2020-01-02\n2,007,2020-01-03\n"),
            {},
            "no column that.*'user', 'item'",
        ),
        ("a.csv", {"column": "txet"}, "no column 'txet'. Did you mean 'text'"),
        (write_file("truncated.jsonl", JSONL[:-20]), {}, "Cannot read truncated.jsonl as JSON"),
        (write_file("truncated.parquet", PARQUET[:-20]), {}, "Cannot read truncated.parquet as a Parquet table"),
        (
            write_file("ragged.csv", format_csv() + "1,a,b,c,d\n" + format_csv(header=False)),
            {},
            "ragged.csv.*extension to .txt",
        ),
        (write_file("fenced.csv", f"```csv\n{format_csv()}```\n"), {}, "fenced.csv.*extension to .txt"),
        (write_file("latin.csv", "id,text\n1,un café très noir\n".encode("cp1252")), {}, "not utf-8.*--encoding"),
    ]:
        with pytest.raises(CbowError, match=pattern):
            count_words(corpus, **options)
    assert "café" in count_words("latin.csv", encoding="cp1252")


@pytest.mark.parametrize("name", ["plain.csv", "plain.tsv"])
@pytest.mark.parametrize(
    "text",
    [
        SAMPLE.read_text(),
        "the dog sleeps\na cat waits here\n" * 9,
        'Well, the dog sleeps.\n"No," said 1,000 cats.\n' * 9,
    ],
    ids=["prose", "bare", "commas"],
)
def test_csv_reader_falls_back_to_plain_text(name, text):
    assert count_words(write_file(name, text)) == count_words(write_file("plain.txt", text))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl.xz", "a.tgz"])
def test_table_shards_sum_to_total_counts(name, expected_counts):
    total_counts, path, nonempty_shard_count = Counter(), write_file(name, FILE_CONTENTS[name]), 0
    for rank in range(3):
        scanned = scan_corpus(open_source(path, Shard(rank, 3)), Settings(tokenizer="text"))
        total_counts.update(dict(zip(scanned.get_words(np.arange(len(scanned.counts))), scanned.counts, strict=True)))
        nonempty_shard_count += bool(scanned.counts.any())
    assert total_counts == expected_counts and nonempty_shard_count == (1 if name == "a.tgz" else 3)


def test_directory_reader_skips_and_logs_non_text_files(expected_counts, caplog):
    caplog.set_level("INFO")
    write_file("f/a.txt", PLAIN), write_file("f/b.png", b"\x89PNG\r\n"), write_file("f/c.jpg", b"\xff\xd8\xff\xe0")
    vectors = cbow_gpu.Vectors(["a", "b"], np.random.default_rng(0).normal(size=(2, 16)))
    for name in ("v.txt", "v.bin", "v.tsv", "v.csv", "v.npz", "v.txt.gz"):
        vectors.export(f"f/{name}")
    vectors.export("f/glove.txt", "glove")
    assert count_words("f") == expected_counts
    assert "1 file; 10 skipped (2 x an image, 7 x a file of vectors, 1 x a NumPy array)" in caplog.text


@pytest.mark.parametrize("make_archive", [None, make_zip, make_tar])
def test_mixed_text_and_tables_require_include(make_archive, expected_counts):
    members = {"f/README.md": b"about these data", "f/deep/a.parquet": PARQUET}
    for name, content in members.items():
        write_file(name, content)
    corpus = (
        write_file("f.zip" if make_archive is make_zip else "f.tgz", make_archive(members))
        if make_archive
        else Path("f")
    )
    with pytest.raises(CbowError, match=r'--include "\*\.md" or --include "\*\.parquet"'):
        count_words(corpus)
    assert count_words(corpus, include="*.parquet") == expected_counts


@pytest.mark.parametrize(
    ("content", "kind"), [(b"%PDF-1.7\n", "a PDF"), (b"\x93NUMPY\1\0", "a NumPy array"), (b"GIF89a\1\0", "an image")]
)
def test_binary_file_error_names_detected_format(content, kind):
    with pytest.raises(CbowError, match=f"is {kind}") as error_info:
        count_words(write_file("file.txt", content))
    assert "encoding" not in str(error_info.value)


def test_bad_bytes_skip_drops_and_counts_invalid_bytes(caplog):
    caplog.set_level("INFO")
    text = "un café noir\n".encode() * 60 + b"un\xff caf\xc3 no\0ir\n"
    with pytest.raises(CbowError, match="--bad-bytes skip") as error_info:
        count_words(write_file("a.txt", text.replace(b"\0", b"")))
    assert "cp1252" not in str(error_info.value)
    for path in (write_file("a.txt", text), write_file("a.csv", b"text\n" + text)):
        caplog.clear()
        assert count_words(path, bad_bytes="skip") == {"un": 61, "café": 60, "noir": 61, "caf": 1}
        assert "3 bad bytes skipped" in caplog.text


def test_json_reader_does_not_unnest_single_record():
    write_file("a.json", json.dumps({"text": "the dog sleeps here", "comments": [{"body": "nice post my friend"}]}))
    assert (
        count_words("a.json")
        == count_words("a.json", column="text")
        == dict.fromkeys(["the", "dog", "sleeps", "here"], 1)
    )


def test_directory_reader_reads_each_file_once():
    write_file("f/sub/a.txt", "x " * 128 + "mustard y")  # "ustar" is at the offset of the tar signature
    write_file("f/more.zip", make_zip({"b.txt": "p q", "c.md": "r s"}))
    assert count_words(Path("f").rglob("*"), include="*.txt") == {"x": 128, "mustard": 1, "y": 1, "p": 1, "q": 1}
    assert count_words("f", include="*.zip").keys() == set("pqrs")


def test_directory_reader_skips_empty_file():
    write_file("f/a.jsonl", ""), write_file("f/b.jsonl", '{"tokens": ["A", "b", "c"]}\n')
    assert count_words("f").keys() == set("Abc")


def test_load_reads_vectors_from_archive():
    archive = make_tar({"README": b"some vectors", "v.txt": b"a 0.5 1.5\nb 2.5 3.5\n"})
    assert cbow_gpu.load(write_file("v.tar.gz", archive)).vectors["b"].tolist() == [2.5, 3.5]
