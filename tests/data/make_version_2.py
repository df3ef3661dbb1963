"""Wrote the files in version-2/. Run it with release 0.2.0 (commit f0e1361) installed, and never with a later one."""

import json
import pickle
import shutil
import signal
import struct
import tempfile
from contextlib import chdir, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

import cbow_gpu
from cbow_gpu.sklearn import TextEmbedder

DIRECTORY = Path(__file__).resolve().with_name("version-2")
CORPUS = DIRECTORY.with_name("version-1") / "corpus.txt"
HISTORIES = np.random.default_rng(0).integers(9, size=(60, 4))
SMALL = {"dim": 4, "epochs": 4, "min_count": 1, "sample": 0, "device": "cpu", "threads": 1, "force": True}
MODELS = {
    "tuned": {"stop_words": ["by"], "keep_case": True},
    "subwords": {"subwords": True, "buckets": 60, "phrases": True},
    "items": {"corpus": HISTORIES},
    "continued": {"start_from": "tuned.cbow"},
}
TEXTS = ["the cat sleeps in New York", "A DOG sings at home"]


def describe_model(model):
    words = model.vectors.index_to_key
    description = {"words": words, "sum": model.vectors.vectors.sum(axis=0).tolist()}
    if isinstance(model, cbow_gpu.Model):
        text = " ".join(map(str, words[:3]))
        description |= {"losses": model.record.losses, "settings": asdict(model.settings), "text": text}
        description["probabilities"] = [probability for _, probability in model.predict(text, 3)]
    return description


def describe_vectors(vectors):
    """With the answers that depend on the tokenizer and on the subwords, or None where there is no vector."""
    queries = {query: vectors[query].tolist() if query in vectors else None for query in ("CAT", "sleeping")}
    counts = None if vectors.counts is None else vectors.counts.tolist()
    return {"words": vectors.index_to_key, "matrix": vectors.vectors.tolist(), "counts": counts, "queries": queries}


def describe_object(value):
    if isinstance(value, TextEmbedder):
        return {"options": value.options, "mean": value.mean, "texts": TEXTS, "rows": value.transform(TEXTS).tolist()}
    if isinstance(value, cbow_gpu.Vectors):
        return {"vectors": describe_vectors(value)}
    return describe_model(value) | {"vectors": describe_vectors(value.vectors), "tokens": value.tokenize(TEXTS[0])}


def interrupt_halfway(progress):
    if progress.event == "epoch" and progress.epoch == 1:
        signal.raise_signal(signal.SIGINT)


def load_fasttext_vectors():
    """Write a fastText file with 2 words and 5 buckets. Its vectors get a relative path, so that they load anywhere."""
    header = struct.pack("<2i i24x 4i12x 3i8xq", 793712314, 12, 3, 1, 5, 3, 4, 2, 2, 0, -1)
    entries = b"".join(word + struct.pack("<xqx", count) for word, count in [(b"cat", 9), (b"dog", 4)])
    table = struct.pack("<?2q", False, 7, 3) + np.random.default_rng(0).random((7, 3), np.float32).tobytes()
    Path("fasttext.bin").write_bytes(header + entries + table)
    shutil.copy("fasttext.bin", DIRECTORY)
    vectors = cbow_gpu.load("fasttext.bin").vectors
    vars(vectors._compose.__self__)["path"] = Path("fasttext.bin")
    return vectors


def make_pickled_objects():
    tuned, subwords, edited = (cbow_gpu.load(f"{name}.cbow") for name in ("tuned", "subwords", "tuned"))
    edited.vectors.vectors = edited.vectors.vectors[:, ::-1].copy()
    return {
        "model": cbow_gpu.train(CORPUS, **SMALL),
        "subword-model": subwords,
        "items-model": cbow_gpu.load("items.cbow"),
        "edited-model": edited,
        "vector-file": cbow_gpu.load("imported.cbow"),
        "limited-model": cbow_gpu.load("subwords.cbow", limit=8),
        "vectors": cbow_gpu.train(CORPUS, **SMALL).vectors,
        "subword-vectors": subwords.vectors,
        "aligned-vectors": subwords.vectors.aligned_to(cbow_gpu.train(CORPUS, **SMALL, phrases=True).vectors),
        "fasttext-vectors": load_fasttext_vectors(),
        "plain-vectors": cbow_gpu.Vectors(["cat", 7], np.eye(2)),
        "fitted-embedder": TextEmbedder(**SMALL).fit(CORPUS.read_text("utf-8").splitlines()),
        "given-embedder": TextEmbedder(tuned, mean=True).fit(TEXTS),
    }


with tempfile.TemporaryDirectory() as directory, chdir(directory):
    for name, options in MODELS.items():
        cbow_gpu.train(**{"corpus": CORPUS, "output": f"{name}.cbow"} | SMALL | options)
    (exported,) = cbow_gpu.load("tuned.cbow").vectors.export("vectors.txt")
    cbow_gpu.load(exported).save("imported.cbow")
    with suppress(KeyboardInterrupt):
        cbow_gpu.train(CORPUS, output="sgd", progress=interrupt_halfway, **SMALL | {"sample": 0.02})
    saved = sorted([*Path().glob("*.cbow"), Path("sgd.checkpoint")])
    answers = {path.name: describe_model(cbow_gpu.load(path)) for path in saved}

    DIRECTORY.mkdir(exist_ok=True)
    for path in saved:
        shutil.copy(path, DIRECTORY)
    resumed = cbow_gpu.train(CORPUS, output="sgd", resume=True, threads=1, device="cpu")
    answers["sgd.checkpoint"]["resumed"] = describe_model(resumed)
    (DIRECTORY / "answers.json").write_text(json.dumps(answers))

    objects = make_pickled_objects()
    pickle_answers = {name: describe_object(value) for name, value in objects.items()}
    for name, value in objects.items():
        (DIRECTORY / f"{name}.pickle").write_bytes(pickle.dumps(value))
    (DIRECTORY / "pickle-answers.json").write_text(json.dumps(pickle_answers))
