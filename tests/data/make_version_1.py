"""Wrote the files in version-1/. Run it with release 0.1.0 (commit 7e5af24) installed, and never with a later one."""

import json
import signal
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

import cbow_gpu

FOLDER = Path(__file__).with_name("version-1")
CORPUS = FOLDER / "corpus.txt"
SMALL = {"dim": 4, "epochs": 4, "min_count": 1, "sample": 0, "device": "cpu", "force": True}
MODELS = {
    "tuned": {},
    "word2vec": {"recipe": "word2vec"},
    "subwords": {"subwords": True, "buckets": 60, "phrases": True},
    "hierarchical": {"head": "hierarchical-softmax", "window_kind": "skip-gram"},
    "next-word": {"recipe": "next-word"},
    "sampled-softmax": {"recipe": "sampled-softmax"},
    "items": {"radius": "line", "corpus": np.random.default_rng(0).integers(9, size=(60, 4))},
}
CHECKPOINTS = {"sgd": {}, "adagrad": {"recipe": "sampled-softmax", "lr": 0.3}}


def answers(model):
    found = {"words": model.vectors.index_to_key, "sum": model.vectors.vectors.sum(axis=0).tolist()}
    if model.record.losses:
        text = " ".join(map(str, found["words"][:3]))
        found |= {"losses": model.record.losses, "settings": asdict(model.settings), "text": text}
        found["probabilities"] = [p for _, p in model.predict(text, 3)]
    return found


def stop_halfway(progress):
    if progress.event == "epoch" and progress.epoch == 1:
        signal.raise_signal(signal.SIGINT)


rng = np.random.default_rng(0)
parts = ["the cat", "a dog", "one bird", "Zoë"], ["sleeps", "sings", "waits"], ["in New York", "at home", "by day"]
CORPUS.write_text("".join(" ".join(map(rng.choice, parts)) + "\n" for _ in range(120)), "utf-8")
for name, options in MODELS.items():
    cbow_gpu.train(**{"corpus": CORPUS, "output": FOLDER / f"{name}.cbow"} | SMALL | options)
for name, options in CHECKPOINTS.items():
    with suppress(KeyboardInterrupt):
        cbow_gpu.train(CORPUS, output=FOLDER / name, progress=stop_halfway, **SMALL | options)
(exported,) = cbow_gpu.load(FOLDER / "word2vec.cbow").vectors.export(FOLDER / "vectors.txt", force=True)
cbow_gpu.load(exported).save(FOLDER / "imported.cbow", force=True)
exported.unlink()

saved = sorted([*FOLDER.glob("*.cbow"), *FOLDER.glob("*.checkpoint")])
(FOLDER / "answers.json").write_text(json.dumps({path.name: answers(cbow_gpu.load(path)) for path in saved}))
