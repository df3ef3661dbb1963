"""Training benchmarks of cbow-gpu and other libraries."""

import itertools
import json
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from common import encode_corpus, iter_sentences, time_call

DEFAULT_HYPERPARAMETERS = {"dim": 100, "window": 5, "epochs": 5, "sample": 1e-3, "lr": 0.05}


def time_cli(corpus, output_path, launcher=(), first_run=False, simulated=False, release=None, **options):
    """Time `cbow-gpu train` on `corpus` with `options`, prefixed by the command `launcher`.

    The model is written to `output_path`. `first_run` uses an empty Numba cache, and `simulated` runs
    simulated_threads.py. `release` is the interpreter of an environment that has another version of cbow-gpu.
    """
    if first_run:
        os.environ["NUMBA_CACHE_DIR"] = f"{output_path}.cache"
    options |= {"output": output_path, "force": True, "json": True}
    flags = [_format_flag(name.replace("_", "-"), value) for name, value in options.items()]
    program = [str(Path(__file__).parent.with_name("simulated_threads.py"))] if simulated else ["-P", "-m", "cbow_gpu"]
    command = [*launcher, release or sys.executable, *program, "train", corpus, *flags]
    total_seconds, process = time_call(subprocess.run, command, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    *_, last_epoch, result = map(json.loads, process.stdout.splitlines())
    return {
        "seconds": result["train_seconds"],
        "whole": total_seconds,
        "processor": sum(os.times()[2:4]),
        "words": result["tokens"] * result["epochs"],
        "loss": last_epoch["loss"],
    }


def _format_flag(name, value):
    return f"--{name}" if value is True else f"--no-{name}" if value is False else f"--{name}={value}"


def _write_tokenized_corpus(corpus, output_path):
    """Write a tokenized copy of `corpus` to `output_path` + ".tokens", and return that path.

    The copy is for libraries that only split at spaces. Writing it is not timed.
    """
    from cbow_gpu.corpus.tokenizers import Tokenizer

    path = Path(f"{output_path}.tokens")
    with Path(corpus).open(encoding="utf-8") as text, path.open("w", encoding="utf-8") as tokens:
        while lines := text.readlines(1 << 20):
            tokens.write(Tokenizer("text").segment_text("".join(lines)))
    return str(path)


def time_api(corpus, output_path, lists=False, **options):
    """Time `cbow_gpu.train` on `corpus` with `options`, saving the model to `output_path`.

    `lists` passes the corpus as token lists, which are built before timing.
    """
    corpus = list(iter_sentences(corpus)) if lists else corpus
    start = time.perf_counter()
    import cbow_gpu

    model = cbow_gpu.train(corpus, output=output_path, **options)
    total_seconds, record = time.perf_counter() - start, model.record
    return {"seconds": record.train_seconds, "whole": total_seconds, "words": record.tokens * model.settings.epochs}


def time_phases(corpus, output_path, **options):
    """Time each phase of training on `corpus` with `options`, saving the model to `output_path`.

    The times come from the timestamps of the log records that begin with "Done: ".
    """
    end_times = {"start": time.time()}
    from cbow_gpu import train

    def record_end_time(record):
        if (message := record.getMessage()).startswith("Done: "):
            end_times[message.removeprefix("Done: ")] = record.created

    end_times["importing"] = time.time()
    handler, logger = logging.Handler(), logging.getLogger("cbow_gpu")
    handler.emit = record_end_time
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    train(corpus, output=output_path, **options)
    end_times["saving"] = time.time()
    phases = {name: end - start for (_, start), (name, end) in itertools.pairwise(end_times.items())}
    return {"seconds": sum(phases.values()), "phases": phases}


def time_gensim(
    corpus,
    output_path,
    threads,
    head="",
    window_kind="",
    subwords=False,
    seed=1,
    tokenize=False,
    lists=False,
    **options,
):
    """Time gensim on `corpus` with `threads` workers and `seed`, and write the vectors to `output_path`.

    A non-empty `head` selects hierarchical softmax, a non-empty `window_kind` skip-gram, and `subwords` FastText.
    Before timing, `tokenize` applies cbow-gpu's tokenizer and `lists` builds token lists. `options` override
    DEFAULT_HYPERPARAMETERS.
    """
    corpus = _write_tokenized_corpus(corpus, output_path) if tokenize else corpus
    source = {"corpus_iterable": list(iter_sentences(corpus))} if lists else {"corpus_file": corpus}
    start = time.perf_counter()
    from gensim.models import FastText, Word2Vec

    dim, window, epochs, sample, lr = (DEFAULT_HYPERPARAMETERS | options).values()
    model = (FastText if subwords else Word2Vec)(
        vector_size=dim, window=window, sample=sample, alpha=lr, workers=threads, seed=seed,
        hs=bool(head), negative=0 if head else 5, sg=bool(window_kind),
    )  # fmt: skip
    model.build_vocab(**source)
    seconds, _ = time_call(model.train, **source, total_words=model.corpus_total_words, epochs=epochs)
    model.save(f"{output_path}.model")
    total_seconds = time.perf_counter() - start
    model.wv.save_word2vec_format(output_path, binary=True)
    return {"seconds": seconds, "whole": total_seconds, "words": model.corpus_total_words * epochs}


def time_pandas_and_gensim(corpus, output_path, threads):
    """Time grouping the Parquet event table `corpus` with pandas, and training gensim on the histories.

    gensim uses `threads` workers, and saves its model to `output_path` + ".model".
    """
    start = time.perf_counter()
    import pandas
    from gensim.models import Word2Vec

    events = pandas.read_parquet(corpus).sort_values("time", kind="stable")
    histories = events["item"].astype(str).groupby(events["user"]).agg(list).tolist()
    seconds, model = time_call(Word2Vec, histories, alpha=DEFAULT_HYPERPARAMETERS["lr"], workers=threads)
    model.save(f"{output_path}.model")
    return {"seconds": seconds, "whole": time.perf_counter() - start, "words": len(events) * model.epochs}


def time_fasttext(
    corpus, output_path, threads, subwords=False, ns_exponent=0.5, defaults=False, tokenize=False, **options
):
    """Time fastText on `corpus` with `threads` threads, and write the vectors to `output_path` after timing.

    One call both scans and trains, so `seconds` equals `whole`. `subwords` enables character n-grams, and `tokenize`
    first applies cbow-gpu's tokenizer. `options` override DEFAULT_HYPERPARAMETERS; `defaults` uses fastText's own,
    except for the epoch count. `ns_exponent` is ignored, since fastText fixes it at 0.5.
    """
    from fasttext import train_unsupervised

    import cbow_gpu

    dim, window, epochs, sample, lr = (DEFAULT_HYPERPARAMETERS | options).values()
    settings = {"dim": dim, "ws": window, "epoch": epochs, "t": sample, "lr": lr, "maxn": 6 * subwords}
    settings = {"epoch": epochs} if defaults else settings | {"model": "cbow"}
    corpus = _write_tokenized_corpus(corpus, output_path) if tokenize else corpus
    seconds, model = time_call(train_unsupervised, corpus, thread=threads, verbose=0, **settings)
    cbow_gpu.Vectors(model.words, [model[word] for word in model.words]).export(output_path, "npz", force=True)
    return {"seconds": seconds, "whole": seconds, "words": sum(map(len, iter_sentences(corpus))) * epochs}


def time_pytorch(corpus, output_path, dim, device, batch_size=8192, max_steps=300):
    """Time up to `max_steps` steps of a minimal PyTorch CBOW on `corpus`, without subsampling.

    The model has dimension `dim`, and trains on `device` with `batch_size` examples per step. `output_path` is unused.
    """
    import torch

    word_to_id = {}
    words = itertools.islice(itertools.chain.from_iterable(iter_sentences(corpus)), batch_size * max_steps)
    ids = torch.tensor([word_to_id.setdefault(word, len(word_to_id)) for word in words], device=device)
    inputs, outputs = (torch.nn.Embedding(len(word_to_id), dim, sparse=True, device=device) for _ in range(2))
    optimizer = torch.optim.SGD([inputs.weight, outputs.weight], lr=0.05)
    noise, offsets = torch.bincount(ids) ** 0.75, torch.tensor([-3, -2, -1, 1, 2, 3], device=device)
    signs = torch.tensor([1.0] + [-1.0] * 5, device=device)

    def run_sgd_steps(step_count):
        for _ in range(step_count):
            centres = torch.randint(3, len(ids) - 3, (batch_size, 1), device=device)
            rows = torch.cat([ids[centres], torch.multinomial(noise, 5 * batch_size, True).view(batch_size, 5)], 1)
            scores = (outputs(rows) @ inputs(ids[centres + offsets]).mean(1)[:, :, None])[:, :, 0]
            loss = -torch.nn.functional.logsigmoid(signs * scores).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    run_sgd_steps(3)  # warm-up
    step_count = max(len(ids) // batch_size, 1)
    return {"seconds": time_call(run_sgd_steps, step_count)[0], "words": step_count * batch_size}


def time_tensorflow(corpus, output_path, threads):
    """Time one epoch of sampled softmax on `corpus` in TensorFlow's graph mode. Batches are built before timing.

    `threads` is the number of intra-op threads. `output_path` is unused.
    """
    from collections import Counter

    import tensorflow.compat.v1 as tf

    words = list(itertools.chain.from_iterable(iter_sentences(corpus)))
    word_to_id = {word: i for i, (word, _) in enumerate(Counter(words).most_common(49_999), 1)}
    windows = np.lib.stride_tricks.sliding_window_view(np.array([word_to_id.get(word, 0) for word in words]), 5)
    batches = windows[: len(windows) // 128 * 128].reshape(-1, 128, 5)
    row_count, contexts, targets = len(word_to_id) + 1, batches[:, :, [0, 1, 3, 4]], batches[:, :, [2]]

    tf.disable_eager_execution()
    context, target = tf.placeholder(tf.int64, (128, 4)), tf.placeholder(tf.int64, (128, 1))
    hidden = tf.reduce_mean(tf.nn.embedding_lookup(tf.Variable(tf.random_uniform((row_count, 128), -1, 1)), context), 1)
    head = tf.Variable(tf.truncated_normal((row_count, 128), stddev=128**-0.5)), tf.Variable(tf.zeros(row_count))
    loss = tf.reduce_mean(tf.nn.sampled_softmax_loss(*head, target, hidden, 32, row_count))
    update = tf.train.AdagradOptimizer(1.0).minimize(loss)
    with tf.Session(config=tf.ConfigProto(intra_op_parallelism_threads=threads)) as session:
        session.run(tf.global_variables_initializer())
        feeds = ({context: x, target: y} for x, y in zip(contexts, targets, strict=True))
        seconds, losses = time_call(lambda: [session.run([loss, update], feed)[0] for feed in feeds])
    return {"seconds": seconds, "words": len(words), "loss": float(np.mean(losses))}


def time_numpy_loop(corpus, output_path, threads, seed):
    """Time one epoch of the next-word recipe on `corpus`, one example per step, from cbow-gpu's initial weights.

    `seed` determines those weights. `output_path` and `threads` are unused.
    """
    from cbow_gpu.nn.network import Network
    from cbow_gpu.runtime.backend import CPU
    from cbow_gpu.settings.resolve import resolve_settings
    from cbow_gpu.settings.stats import CorpusStats

    settings = resolve_settings({"recipe": "next-word", "seed": seed}, {}, CorpusStats())
    encoded = encode_corpus(corpus, settings)
    ids = np.concatenate(list(encoded.ids.iter_buffers()))[:-1]
    weights = Network(CPU, settings, encoded.vocabulary.counts).initialize_weights()
    embeddings, theta = weights["inputs"], weights["outputs"].T.copy()

    def train_example(i):
        x = embeddings[ids[i - 3 : i]].ravel()
        p = x @ theta
        p = np.exp(p - p.max())
        p /= p.sum()
        loss = -float(np.log(p[ids[i]]))
        p[ids[i]] -= 1
        np.subtract(theta, np.outer(0.03 * x, p), out=theta)
        return loss

    seconds, losses = time_call(lambda: list(map(train_example, range(3, len(ids)))))
    return {"seconds": seconds, "words": len(ids), "loss": float(np.mean(losses))}
