"""Import and export of other tools' vector file formats."""

import gzip
import pickle
import struct
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cbow_gpu import CbowError, Vectors, load
from cbow_gpu.settings.schema import Format

from helpers import train_model, write_file

FORMATS = get_args(Format)
ROWS = [[0.5, -1.0], [2.0, 0.25]]
A, B = (struct.pack("<2f", *row) for row in ROWS)


@pytest.mark.parametrize("format", FORMATS)
@given(keys=st.lists(st.text(max_size=8), min_size=1, max_size=5, unique=True), dim=st.integers(1, 4), data=st.data())
def test_export_round_trips_or_rejects_key(format, keys, dim, data):
    floats = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.just(float(np.float32(7.0385307e-26)))
    matrix = data.draw(arrays(np.float32, (len(keys), dim), elements=floats))
    try:
        Vectors(keys, matrix).export("out", format, force=True)
    except CbowError as error:
        assert any(repr(key) in str(error) and not (key.isalnum() and key.isascii()) for key in keys)
        return
    vectors = load("out").vectors
    assert vectors.index_to_key == keys and vectors.vectors.tobytes() == matrix.tobytes()


@pytest.mark.parametrize("name", ["out.txt", "out.bin", "out.txt.gz", "out.bin.bz2"])
def test_export_round_trips_through_gensim(gensim, name):
    def round_trip_with_gensim(models):
        gensim_vectors = models.KeyedVectors.load_word2vec_format(name, binary=".bin" in name)
        gensim_vectors.save_word2vec_format(f"back-{name}", binary=".bin" in name)
        return gensim_vectors.index_to_key, gensim_vectors.vectors, Path(f"back-{name}").read_bytes()

    expected = Vectors(["é" * 300, "no\xa0break", "7"], np.random.RandomState(0).normal(size=(3, 5)))
    expected.export(name)
    keys, matrix, written = gensim(round_trip_with_gensim, name)
    for vectors in (Vectors(keys, matrix), load(write_file(f"back-{name}", written)).vectors):
        assert vectors.index_to_key == expected.index_to_key and np.array_equal(vectors.vectors, expected.vectors)


VALID_FILES = {
    "trailing spaces": (b"2 2\na 0.5 -1 \nb 2e0 .25 \n\n", "ab"),
    "bom and crlf": (b"\xef\xbb\xbf2 2\r\na 0.5 -1\r\nb 2 0.25", "ab"),
    "utf-16": ("2 2\na 0.5 -1\nb 2 0.25\n".encode("utf-16"), "ab"),
    "glove with tabs": (b"a\t0.5\t-1\nb\t2  0.25\n", "ab"),
    "compressed": (gzip.compress(b"a 0.5 -1\nb 2 0.25\n"), "ab"),
    "binary": (b"2 2\na " + A + b"\nb " + B + b"\n", "ab"),
    "binary without newlines": (b"2 2\na " + A + b"b " + B, "ab"),
    "spaces in keys": (b"route 66 0.5 -1\n. . . 2 0.25\n", ["route 66", ". . ."]),
    "no-break spaces": ("2 2\n\xa0 0.5 -1\na\xa0b 2 0.25\n".encode(), ["\xa0", "a\xa0b"]),
    "not utf-8": (b"2 2\n\xe9 0.5 -1\n\xe8 2 0.25\n", ["\\xe9", "\\xe8"]),
    "a key that is a space": (b"2 2\n  0.5 -1\nb 2 0.25\n", " b"),
    "indented": (b" a 0.5 -1\n b 2 0.25\n", "ab"),
    "binary keys with spaces": (b"2 2\nice cream " + A + b"a b c " + B, ["ice cream", "a b c"]),
    "binary key that is a space": (b"2 2\n  " + A + b"\nb x " + B + b"\n", [" ", "b x"]),
    "header one too high": (b"3 2\nalpha 0.5 -1\nbeta 2 0.25\n", ["alpha", "beta"]),
    "header one too low": (b"1 2\na " + A + b"\nb " + B + b"\n", "ab"),
    "duplicates": (b"3 2\na 0.5 -1\nb 2 0.25\na 9 9\n", "ab"),
}


@pytest.mark.parametrize("name", VALID_FILES)
def test_load_accepts_format_variants(name, caplog):
    content, keys = VALID_FILES[name]
    vectors = load(write_file("file", content)).vectors
    assert (vectors.index_to_key, vectors.vectors.tolist()) == (list(keys), ROWS)
    assert ("duplicate" in caplog.text) == (name == "duplicates")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"4 2\nalpha 0.5 -1.0\nbeta 2.0 0.25\n", "declares 4 rows and contains 2"),
        (b"0 2\na 0.5 -1\nb 2 0.25\n", "declares 0 rows and contains 2"),
        (b"0.5\t-1.0\n2.0\t0.25\n", "numbers but no keys"),
        (b"1 5 9\n2 4 7\n3 3 1\n", "If it is a corpus"),
        (b"one long line " * 10**5, "If it is a corpus"),
        (b"2 2\na 0.5 -1\nb 2\n", "line 3 has 1 numbers"),
        (b"2 2\na 0.5 -1\nb 2.5 3 4\n", "line 3 has 3 numbers"),
        (b"2 2\na 1 2 3\nb 2 3 4", "has 3 numbers"),
        (b"2 2\na " + A + b"b " + B[:5], "truncated"),
        (b"99999999999 300\na 1\n", "declares 99,999,999,999 x 300 values, but has only 20 bytes"),
        (gzip.compress(b"99999999999 2\na " + A), "declares"),
        (b"a 1 nan\n", "'a'.*finite"),
        (b"a 1 1e99\n", "'a'.*finite"),
        (pickle.dumps({"a": 1}), "pickle"),
        (b"\n<!DOCTYPE html>\n<html>", "HTML"),
        (struct.pack("<2i", 793712314, 12), "fastText"),
        (b"2 2\na 0.512 -1.125\nb 2.125 0.25", "inside its last number"),
        (b"a 0.512 1.5e-05\nb 2.125 1.125", "inside its last number"),
        (b"just some text\n", "neither a model nor a vector file"),
    ],
    ids=range(20),
)
def test_load_reports_cause_of_invalid_file(content, cause):
    with pytest.raises(CbowError, match=cause):
        load(write_file("file", content))


@pytest.mark.parametrize("format", FORMATS)
@given(offset=st.integers(0, 600), patch=st.binary(max_size=3), deleted_count=st.sampled_from([0, 1, 9999]))
def test_load_raises_only_cbow_error_on_corrupt_file(format, offset, patch, deleted_count):
    path = Vectors(["alpha", "beta"], np.array(ROWS)).export("out", format, force=True)[0]
    content = path.read_bytes()
    offset %= len(content)
    try:
        vectors = load(write_file(path, content[:offset] + patch + content[offset + deleted_count :])).vectors
    except CbowError as error:
        assert "out" in str(error)
    else:
        assert np.isfinite(vectors.vectors).all()


def test_export_rejects_compressed_npz_extension():
    with pytest.raises(CbowError, match="Remove that extension"):
        Vectors(["alpha", "beta"], np.array(ROWS)).export("out.npz.gz")


@pytest.mark.parametrize("keys", [[2**63 + 1, 2**63 + 2, 5], [2**63 + 1, -1], [2**70, 3], [2**53 + 1, -7]], ids=str)
def test_export_npz_preserves_large_integer_ids(keys):
    Vectors(keys, np.eye(len(keys))).export("out.npz")
    assert [load("out.npz").vectors.get_index(key) for key in keys] == list(range(len(keys)))


def test_export_projector_escapes_formula_keys():
    keys = ["=1+1", "+a", "-b", "@c", '"=d"', "'=e", "-5", "'tis", " =f"]
    _, labels = Vectors(keys, np.eye(len(keys))).export("out.tsv")
    assert labels.read_text().splitlines() == ["'=1+1", "'+a", "'-b", "'@c", '\'"=d"', "''=e", "-5", "'tis", "' =f"]
    assert load("out.tsv").vectors.index_to_key == keys


@pytest.mark.parametrize(
    ("vectors", "labels", "content"),
    [
        ("vecs.tsv", "meta.tsv", "a\nb\n"),
        ("tensors.tsv", "metadata.tsv", "index\tword\tkind\r\n0\ta\tnoun\r\n1\tb\tnoun\r\n"),
        ("w2v_tensor.tsv", "w2v_metadata.tsv", "Word\na\nb\n"),
    ],
)
def test_load_finds_projector_metadata_file(vectors, labels, content):
    write_file(labels, content)
    loaded = load(write_file(vectors, "0.5\t-1.0\n2.0\t0.25\n")).vectors
    assert (loaded.index_to_key, loaded.vectors.tolist()) == (["a", "b"], ROWS)


@pytest.mark.parametrize("format", FORMATS)
def test_load_with_limit_reads_only_first_rows(format):
    vectors = Vectors([f"w{i}" for i in range(3000)], np.random.default_rng(0).normal(size=(3000, 4)))
    path = vectors.export("out", format)[0]
    if format not in ("npz", "parquet"):
        write_file(path, path.read_bytes()[:-999] + b" corrupt")  # beyond the limit, so never parsed
    first = load(path, limit=5).vectors
    assert first.index_to_key == vectors.index_to_key[:5] and np.array_equal(first.vectors, vectors.vectors[:5])


def test_load_with_limit_truncates_model(model_path):
    assert load(model_path, limit=3).vectors.index_to_key == load(model_path).vectors.index_to_key[:3]


@pytest.mark.parametrize(
    ("name", "format"), [("a.npy", None), ("a.zip", None), ("a.parquet", "glove"), ("a.json.gz", None)]
)
def test_export_rejects_extension_of_other_format(name, format):
    with pytest.raises(CbowError, match="does not match the format"):
        Vectors(["a", "b"], np.array(ROWS)).export(name, format)


def test_export_csv_quotes_and_escapes_keys():
    (path,) = Vectors(["=1+1", 'a,"b"'], np.array(ROWS)).export("out.csv")
    assert path.read_text() == 'key,0,1\n"\'=1+1",0.5,-1.0\n"a,""b""",2.0,0.25\n'


def test_export_warns_that_subwords_are_omitted(caplog):
    train_model(subwords=True).vectors.export("out.txt")
    assert "subwords are not exported" in caplog.text


@pytest.mark.parametrize("newline", [b"", b"\n"])
@pytest.mark.parametrize("dim", [2, 5, 50])
def test_load_binary_does_not_parse_floats_as_key_text(dim, newline):
    matrix = np.random.default_rng(0).normal(size=(20_000, dim)).astype("<f4")
    rows = (b"w%d %b%b" % (i, row.tobytes(), newline) for i, row in enumerate(matrix))
    assert np.array_equal(load(write_file("v", b"%d %d\n" % matrix.shape + b"".join(rows))).vectors.vectors, matrix)
