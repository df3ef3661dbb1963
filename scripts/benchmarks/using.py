"""Benchmarks of operations on a trained model. `corpus` is a cbow-gpu model file, whose weights gensim also uses."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import cbow_gpu

from common import iter_sentences, time_call

SAMPLE_STRIDE = 50  # in the task "all", gensim queries every 50th key, and its time is extrapolated
QUERY_COUNTS = {"single": 200, "single-many": 5000}
GENSIM_COMMANDS = {
    "similar": "print(vectors.most_similar(sys.argv[2]))",
    "export": "vectors.save_word2vec_format(sys.argv[2])",
}


def time_cbow_gpu(corpus, output_path, threads, task, analogies, text):
    """Time `task` with cbow-gpu on the model file `corpus`, writing any output to `output_path`.

    `analogies` and `text` are the input files of the tasks that need one. `threads` is unused.
    """
    model = cbow_gpu.load(corpus)
    words = model.vectors.index_to_key[:1000]
    jobs = {
        "batch": lambda: model.vectors.most_similar_batch(words),
        "all": lambda: run_python(
            "-m", "cbow_gpu", "similar", corpus, "--all", "-n", "20", "-o", f"{output_path}.parquet"
        ),
        "embed": lambda: model.embed(Path(text)),
        "recommend": lambda: model.recommend(text),
        "save": lambda: model.save(output_path),
        "load": lambda: cbow_gpu.load(corpus).vectors,
        "similar": lambda: run_python("-m", "cbow_gpu", "similar", corpus, words[-1]),
        "export": lambda: run_python("-m", "cbow_gpu", "export", corpus, output_path),
    }
    return time_task(task, jobs, model.vectors, cbow_gpu.load, output_path, analogies)


def time_gensim(corpus, output_path, threads, task, analogies, text):
    """Time `task` with a gensim model that has the vocabulary and weights of the model file `corpus`.

    `output_path`, `threads`, `analogies` and `text` are as in `time_cbow_gpu`.
    """
    from gensim.models import KeyedVectors, Word2Vec

    source_model = cbow_gpu.load(corpus)
    words = source_model.vocabulary.words
    model = Word2Vec(vector_size=source_model.settings.dim, min_count=1, sorted_vocab=False)
    model.build_vocab_from_freq(dict(zip(words, source_model.vocabulary.counts.tolist(), strict=True)))
    model.wv.vectors, model.syn1neg = source_model.vectors.read_only.copy(), source_model.weights["outputs"]
    model.save(f"{output_path}.model")
    model.wv.save(f"{output_path}.kv")
    prelude = "import sys; from gensim.models import KeyedVectors; vectors = KeyedVectors.load(sys.argv[1], mmap='r')"
    run_command = partial(run_python, "-c", f"{prelude}; {GENSIM_COMMANDS.get(task)}", f"{output_path}.kv")
    jobs = {
        "batch": lambda: [model.wv.most_similar(word) for word in words[:1000]],
        "all": lambda: [model.wv.most_similar(word, topn=20) for word in words[::SAMPLE_STRIDE]],
        "embed": lambda: [model.wv.get_mean_vector(tokens) for tokens in iter_sentences(text) if tokens],
        "recommend": lambda: [model.predict_output_word(items) for items in iter_sentences(text)],
        "save": lambda: model.save(output_path),
        "load": lambda: Word2Vec.load(f"{output_path}.model").wv,
        "similar": lambda: run_command(words[:1000][-1]),
        "export": lambda: run_command(output_path),
    }
    read_vectors = partial(KeyedVectors.load_word2vec_format, binary=task.endswith("binary"))
    result = time_task(task, jobs, model.wv, read_vectors, output_path, analogies)
    return result | {"seconds": result["seconds"] * (SAMPLE_STRIDE if task == "all" else 1)}


def time_lower_bound(corpus, output_path, threads, task, analogies, text):
    """Time only the matrix products or the file I/O that `task` requires on the model file `corpus`.

    Output is written to `output_path` + ".bytes". `threads`, `analogies` and `text` are unused.
    """
    model = cbow_gpu.load(corpus)
    matrix = model.vectors.read_only
    if task in QUERY_COUNTS:
        return {"seconds": time_call(lambda: [(matrix @ row).max() for row in matrix[: QUERY_COUNTS[task]]])[0]}
    if task == "batch":
        scores = matrix[:250] @ matrix.T
        return {"seconds": time_call(lambda: [np.matmul(matrix[:250], matrix.T, out=scores) for _ in range(4)])[0]}
    if task == "load":
        return {"seconds": time_call(Path(corpus).read_bytes)[0]}
    with Path(f"{output_path}.bytes").open("wb", buffering=0) as file:
        tables = [*model.weights.values(), matrix] if task == "save" else [matrix]
        return {"seconds": time_call(lambda: (file.writelines(tables), os.fsync(file.fileno())))[0]}


def time_task(task, jobs, vectors, read_vectors, output_path, analogies):
    """Time `task`, which is one of the library-specific `jobs` or a method of `vectors` that both libraries have.

    The write tasks write `output_path`, and the read tasks load it with `read_vectors`. `analogies` is the dataset path
    of the task "analogies".
    """
    write_vectors = partial(vectors.save_word2vec_format, output_path, binary=task.endswith("binary"))
    jobs |= {
        "write": write_vectors,
        "read": lambda: read_vectors(output_path),
        "single": lambda: [vectors.most_similar(word) for word in vectors.index_to_key[: QUERY_COUNTS[task]]],
        "analogies": lambda: vectors.evaluate_word_analogies(analogies)[0],
    }
    vectors.most_similar(vectors.index_to_key[0])  # warm-up: computes the row norms
    if task.startswith("read"):
        write_vectors()
    seconds, result = time_call(jobs[task.partition("-")[0]])
    Path(output_path).unlink(missing_ok=True)
    return {"seconds": seconds} | ({"accuracy": result} if task == "analogies" else {})


def run_python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
