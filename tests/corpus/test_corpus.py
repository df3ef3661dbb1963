"""Corpus construction from text files and token lists: decoding, tokenization, vocabulary and phrases."""

import bz2
import gzip
import lzma
import re
import unicodedata
import zipfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

import cbow_gpu
from cbow_gpu.corpus.corpus import build_corpus, scan_corpus
from cbow_gpu.corpus.markers import BREAK
from cbow_gpu.corpus.sharding import Shard
from cbow_gpu.corpus.tokenizers import Tokenizer
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.schema import Settings

from helpers import SAMPLE, open_source, train_model, write_file

TEXT = "Le café est prêt, naïve Zoë!\nहिन्दी भाषा и Ёлка\n\nthe end 42\n"


def read_corpus(source, **options):
    settings = Settings(**{"tokenizer": "words", "min_count": 1} | options)
    return build_corpus(scan_corpus(open_source(source, encoding=settings.encoding), settings), settings)


def format_corpus(source, **options):
    """Return the id stream of `source` as space-separated words, with | for each BREAK."""
    corpus = read_corpus(source, **options)
    ids = np.concatenate(list(corpus.ids.iter_buffers()))
    return " ".join("|" if i == BREAK else str(corpus.vocabulary.words[i]) for i in ids).strip(" |")


def normalize_nfc(text):
    return unicodedata.normalize("NFC", text)


REFERENCE_TOKENIZERS = {
    "words": lambda text: [normalize_nfc(w.lower()) for w in regex.findall(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*", text)],
    "whitespace": lambda text: normalize_nfc(text).split(),
    "ascii": lambda text: [w.lower() for w in re.findall(r"[A-Za-z0-9]{2,}", normalize_nfc(text))],
}


@pytest.mark.parametrize("tokenizer", REFERENCE_TOKENIZERS)
@given(text=st.text("abcZ9 \t\r\n.-_'é\u0301ßΣİЖहिं\xa0\u2003’😀", max_size=200), buffer_size=st.integers(1, 9))
def test_tokenizer_matches_reference_for_any_buffer_size(tokenizer, text, buffer_size):
    text = f"aa bb {text}"
    with (
        patch("cbow_gpu.io.files.BUFFER_SIZE", buffer_size),
        patch("cbow_gpu.corpus.scanning.scan_text.BATCH_BYTES", buffer_size),
    ):
        actual = format_corpus(write_file("text.txt", text), tokenizer=tokenizer, boundary="none")
    assert actual.split() == REFERENCE_TOKENIZERS[tokenizer](text)


FILE_VARIANTS = {
    "bom.txt": TEXT.encode("utf-8-sig"),
    "utf16.txt": TEXT.encode("utf-16"),
    "utf16be.txt": ("\ufeff" + TEXT).encode("utf-16-be"),
    "crlf.txt": TEXT.replace("\n", "\r\n"),
    "cr.txt": TEXT.replace("\n", "\r"),
    "decomposed.txt": unicodedata.normalize("NFD", TEXT),
    "no-break.txt": TEXT.replace(" ", "\xa0"),
    "blank.txt": "\n\n" + TEXT.replace("\n", " \n\n\n").rstrip(),
    "- é [x]*.txt": TEXT,
    "text.gz": gzip.compress(TEXT.encode()),
    "text.bz2": bz2.compress(TEXT.encode()),
    "text.xz": lzma.compress(TEXT.encode()),
}


@pytest.mark.parametrize("tokenizer", REFERENCE_TOKENIZERS)
@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variant_yields_same_tokens_as_plain_utf8(name, tokenizer):
    assert format_corpus(write_file(name, FILE_VARIANTS[name]), tokenizer=tokenizer) == format_corpus(
        write_file("clean", TEXT), tokenizer=tokenizer
    )


def test_words_tokenizer_preserves_non_latin_words():
    assert format_corpus(write_file("a", TEXT)) == "le café est prêt naïve zoë | हिन्दी भाषा и ёлка | the end 42"


@pytest.mark.parametrize(
    ("boundary", "expected"), [("line", "a b | c | d | e"), ("paragraph", "a b c | d | e"), ("none", "a b c d | e")]
)
def test_boundary_option_controls_break_positions(boundary, expected):
    assert format_corpus([write_file("1", "a b\nc\n \nd"), write_file("2", "e")], boundary=boundary) == expected


def test_directory_and_archive_readers_skip_hidden_files_and_models():
    for name in ("b.txt", "a/c.txt", ".DS_Store", ".git/config"):
        write_file(f"directory/{name}", f"in {Path(name).stem}")
    with zipfile.ZipFile("directory.zip", "w") as archive:
        for path in Path("directory").rglob("*"):
            archive.write(path)
    train_model().save("directory/renamed.txt")
    assert format_corpus("directory") == format_corpus("directory.zip") == "in c | in b"


def test_build_corpus_does_not_split_long_line():
    corpus = read_corpus(write_file("long", "one two three " * 400_000))
    assert corpus.token_count == corpus.max_line_length == corpus.vocabulary.counts.sum() == 1_200_000


def test_vocabulary_contains_most_frequent_words():
    path = write_file("a", "d c b b a a a e")
    assert read_corpus(path, max_vocab=3).vocabulary.words == ["a", "b", "d"]
    assert read_corpus(path, min_count=2).vocabulary.counts.tolist() == [3, 2]
    assert format_corpus(path, max_vocab=3, unknown=True) == "<unk> <unk> b b a a a <unk>"


def test_build_corpus_preserves_tokens_of_generator_and_array():
    assert format_corpus((line for line in [["New York", "A"], [], ["a"]]), tokenizer="whitespace") == "New York A | a"
    assert read_corpus(np.array([[70, 5, 70]]), tokenizer="whitespace").vocabulary.words == [70, 5]


def test_scan_lists_accepts_sentence_that_overloads_addition():
    class Series(tuple):  # like pandas.Series, it overloads + as elementwise addition
        def __radd__(self, other):
            return [a + b for a, b in zip(other, self, strict=True)]

    assert format_corpus([["a", "b"], Series("cd")], tokenizer="whitespace") == "a b | c d"


@pytest.mark.parametrize("rank_count", [2, 7])
def test_shard_counts_sum_to_corpus_counts(rank_count):
    paths = [
        SAMPLE,
        write_file("one-line", SAMPLE.read_text().replace("\n", " ")),
        write_file("text.gz", FILE_VARIANTS["text.gz"]),
    ]
    total_counts, expected = Counter(), read_corpus(paths).vocabulary
    for scanned in (
        scan_corpus(open_source(paths, Shard(rank, rank_count)), Settings(tokenizer="words"))
        for rank in range(rank_count)
    ):
        total_counts.update(dict(zip(scanned.get_words(np.arange(len(scanned.counts))), scanned.counts, strict=True)))
    assert total_counts == dict(zip(expected.words, expected.counts, strict=True))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"", "empty"),
        ("a.txt", b"... !!!", "empty"),
        ("a.txt", "un café noir".encode("cp1252"), r"a\.txt is not utf-8 text at byte 6.*--encoding"),
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is an image"),
        ("a.gz", FILE_VARIANTS["text.gz"][:-9], "truncated"),
        ("a.xz", FILE_VARIANTS["text.xz"][:-9], "truncated"),
        ("a.zip", b"PK\x03\x04", "truncated"),
        ("a.txt", "a b c", "Lower --min-count"),
        ("a.txt", "a\nb\n" * 9, "no complete window"),
        ("a.txt", "我们今天一起去公园散步然后回家吃饭。" * 9, "without spaces"),
        ("a.txt", "x" * 3_000_000, "no space"),
    ],
    ids=range(11),
)
def test_train_reports_cause_of_invalid_corpus(name, content, message):
    with pytest.raises(CbowError, match=message):
        train_model(write_file(name, content), tokenizer="words", min_count=5)


def test_train_reads_glob_as_sorted_paths():
    write_file("texts/b.txt", "The Cat."), write_file("texts/a.txt", "A Dog.")
    assert train_model(Path("texts").glob("*.txt"), recipe="tuned").vocabulary.words == ["a", "dog", "the", "cat"]


def test_perplexity_joins_phrase_with_out_of_vocabulary_parts():
    filler = " ".join(f"w{i}" for i in np.random.default_rng(0).integers(30, size=2000))
    model = train_model(write_file("a", "los angeles\n" * 9 + filler), phrases=True)
    assert "angeles" not in model.vectors
    assert model.perplexity(write_file("b", "w1 los angeles w2")).covered == 3


def test_perplexity_encoding_is_independent_of_training_encoding():
    model = train_model(write_file("a", "un café noir".encode("cp1252")), encoding="cp1252", sample=0)
    assert (
        model.perplexity(write_file("b", "un café noir")).covered
        == model.perplexity("a", encoding="cp1252").covered
        == 3
    )


def test_encoding_option_decodes_cp1252():
    assert format_corpus(write_file("a", "un café".encode("cp1252")), encoding="cp1252") == "un café"


def test_scan_corpus_rejects_too_many_distinct_tokens(monkeypatch):
    monkeypatch.setattr("cbow_gpu.corpus.scanning.interner.MAX_DISTINCT", 100)
    with pytest.raises(CbowError, match="more than 100 distinct"):
        read_corpus(SAMPLE)


@pytest.mark.parametrize("corpus", [["the dog barks", "a cat"], iter(["the dog barks"]), [["a", "b"], "the dog"]])
def test_train_rejects_strings_as_token_lists(corpus):
    with pytest.raises(CbowError, match="texts="):
        train_model(corpus)


def test_phrases_are_joined_stored_and_applied_to_queries():
    rng = np.random.default_rng(0)
    lines = [f"w{rng.integers(30)} New York w{rng.integers(30)} new rare{i} york" for i in range(20)]
    filler = " ".join(f"w{i}" for i in rng.integers(30, size=2000))
    path = write_file("a", "\n".join([*lines, filler]))
    model = train_model(path, tokenizer="words", phrases=True, min_count=5)
    counts = dict(zip(model.vocabulary.words, model.vocabulary.counts, strict=True))
    assert model.vocabulary.phrases == [("new", "york")]
    assert (counts["new_york"], counts["new"], counts["york"]) == (20, 20, 20)
    assert np.array_equal(model.vectors["New York"], model.vectors["new_york"])


@pytest.mark.parametrize("buffer_size", [1, 2, 3, 7, 2**20])
def test_phrase_joining_matches_queries_for_any_buffer_size(buffer_size, monkeypatch):
    monkeypatch.setattr("cbow_gpu.corpus.id_file.ID_BUFFER_SIZE", buffer_size)
    rng = np.random.default_rng(0)
    text = " ".join(f"w{rng.integers(40)} w{rng.integers(40)} {'a b c' if i % 8 == 0 else ''}" for i in range(160))
    expected = text.replace("a b", "a_b").split()  # b c is a phrase too, but b is already joined to a
    assert format_corpus(write_file("a", text), phrases=True).split() == expected
    assert train_model("a", phrases=True, epochs=1).tokenize(text) == expected


@given(lines=st.lists(st.lists(st.text("ab0 \n\0\x1e\x1f\ud800é", max_size=10), max_size=5), max_size=12))
def test_scan_lists_round_trips_arbitrary_strings(lines):
    lines = [["x", "y"], *lines]
    with patch.multiple("cbow_gpu.corpus.scanning.scan_lists", JOIN_BATCH_SIZE=4, BATCH_BYTES=7):
        corpus = read_corpus(lines, tokenizer="whitespace")
    actual = [corpus.vocabulary.words[i] for i in np.concatenate(list(corpus.ids.iter_buffers())) if i != BREAK]
    assert actual == [token for line in lines for token in line]
    assert dict(zip(corpus.vocabulary.words, corpus.vocabulary.counts, strict=True)) == Counter(actual)


def test_build_corpus_is_independent_of_thread_count(monkeypatch):
    settings = Settings(tokenizer="words", min_count=1)
    serial = build_corpus(scan_corpus(open_source([SAMPLE, SAMPLE]), settings), settings)
    monkeypatch.setattr("cbow_gpu.corpus.scanning.scan_text.TOKENIZER_BATCH_SIZE", 7)
    monkeypatch.setattr("cbow_gpu.corpus.token_ids.ID_BUFFER_SIZE", 50)
    with patch("cbow_gpu.io.files.BUFFER_SIZE", 200), patch("cbow_gpu.corpus.scanning.scan_text.BATCH_BYTES", 200):
        parallel = build_corpus(scan_corpus(open_source([SAMPLE, SAMPLE]), settings, threads=3), settings, threads=3)
    assert (parallel.fingerprint, parallel.vocabulary.counts.tolist()) == (
        serial.fingerprint,
        serial.vocabulary.counts.tolist(),
    )


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("They won. We won’t, I WON'T!", "they won we won't i won't"),
        ("'quoted' dogs' King's o'clock", "quoted dogs king s o'clock"),
        ("l'homme qu’il aujourd'hui dell'arte", "l homme qu il aujourd'hui dell arte"),
        ("3.14, 1,000,000 and 2,5 but 1,2,3. The U.S. end.", "3.14 1,000,000 and 2,5 but 1 2 3 the u.s end"),
        ("special_effects _stress_ well-known a:b", "special_effects stress well known a b"),
        ("C++ and C#, not C. a+b #tag", "c++ and c# not c a b tag"),
        ("İyi iyi I\u0307yi ΟΔΟΣ Straße", "iyi iyi iyi οδος straße"),
        ('हिन्दी می\u200cخواهم col·lecció צה"ל', 'हिन्दी می\u200cخواهم col·lecció צה"ל'),
        ("hy\xadphen \u200eleft\u200f 1\ufe0f 😀\ufe0f \u0301", "hyphen left 1"),
    ],
)
def test_text_tokenizer_preserves_word_internal_punctuation(text, tokens):
    assert format_corpus(write_file("a", text), tokenizer="text") == tokens


@given(text=st.text("aSlİ1,2.'’_+#-\" \nא\u0301\xad;:", max_size=80), buffer_size=st.integers(1, 9))
def test_file_tokenization_matches_query_tokenization(text, buffer_size):
    text = f"aa bb {text}"
    with (
        patch("cbow_gpu.io.files.BUFFER_SIZE", buffer_size),
        patch("cbow_gpu.corpus.scanning.scan_text.BATCH_BYTES", buffer_size),
    ):
        assert format_corpus(write_file("a", text), tokenizer="text", boundary="none").split() == Tokenizer(
            "text"
        ).split_text(text)


def test_keep_case_and_stop_words_persist_in_model():
    write_file("stop.txt", "\ufeff# a comment\r\nTHE\r\nit's\r\n"), write_file("a", "The Dog, it's the comment dog")
    train_model("a", tokenizer="text", keep_case=True, stop_words="stop.txt", unknown=True, sample=0, output="model")
    Path("stop.txt").unlink()
    model = cbow_gpu.load("model")
    assert model.vocabulary.words == ["Dog", "comment", "dog", "<unk>"] and model.tokenize("The Dog") == ["Dog"]
    assert train_model([["The", "a", "b"]], stop_words=["the"], sample=0).vocabulary.words == ["a", "b"]


def test_spacing_check_accepts_one_short_unspaced_file():
    write_file("f/a.txt", "中华人民共和国 宪法"), write_file("f/b.txt", "我们 今天 去 公园\n" * 99)
    assert read_corpus("f").token_count == 398


def test_preview_brackets_out_of_vocabulary_words(caplog):
    caplog.set_level("INFO")
    train_model(write_file("a", "a rare b a b"), min_count=2, sample=0)
    assert "a [rare] b a b ...  (words in brackets are excluded)" in caplog.text


@pytest.mark.parametrize("tokenizer", ["text", "words", "ascii"])
def test_lookup_rejects_query_that_tokenizes_to_different_word(tokenizer):
    vectors = train_model(write_file("a", "the net go café"), tokenizer=tokenizer, sample=0).vectors
    assert np.array_equal(vectors[" NET "], vectors["net"])
    for query in (".NET", "go++", "net#", "café" if tokenizer == "ascii" else "go!"):
        with pytest.raises(KeyError, match="Did you mean"):
            vectors[query]
