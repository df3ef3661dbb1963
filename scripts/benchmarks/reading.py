"""Benchmarks of converting text to token ids, with gensim's vocabulary scan as the baseline."""

from functools import partial

from common import encode_corpus, iter_sentences, time_call


def time_cbow_gpu(corpus, output_path, threads, lists=False, in_memory=False, **options):
    """Time the encoding of `corpus` on `threads` threads, with the `Settings` fields in `options`.

    `lists` passes the corpus as token lists, which `in_memory` builds before timing. `output_path` is unused.
    """
    from cbow_gpu.settings.schema import Settings

    settings, source = Settings(**options), iter_sentences(corpus) if lists else corpus
    source = list(source) if in_memory else source
    encode_corpus(__file__, settings)  # warm-up: loads the compiled code
    seconds, encoded = time_call(encode_corpus, source, settings, threads)
    return {"seconds": seconds, "words": encoded.token_count}


def time_gensim(corpus, output_path, threads, lists=False, in_memory=False, phrases=False):
    """Time gensim's vocabulary scan of `corpus`, including phrase detection if `phrases` is set.

    `lists` and `in_memory` are as in `time_cbow_gpu`. `output_path` and `threads` are unused.
    """
    from gensim.models import Phrases, Word2Vec
    from gensim.models.word2vec import LineSentence

    token_lists = list(iter_sentences(corpus)) if in_memory else None

    def scan_vocabulary():
        sentences = token_lists or (iter_sentences(corpus) if lists else LineSentence(corpus))
        if phrases:
            sentences = Phrases(sentences, threshold=0.5, scoring="npmi").freeze()[sentences]
        return Word2Vec().scan_vocab(sentences)[0]

    seconds, word_count = time_call(scan_vocabulary)
    return {"seconds": seconds, "words": word_count}


def time_generator(corpus, output_path, threads):
    """Time only the creation of token lists from `corpus`, which is a lower bound for any reader of lists.

    `output_path` and `threads` are unused; every benchmark receives them.
    """
    seconds, word_count = time_call(sum, map(len, iter_sentences(corpus)))
    return {"seconds": seconds, "words": word_count}


def time_pandas(corpus, output_path, threads):
    """Time reading the column "text" of the table `corpus` with pandas, and scanning it with gensim.

    `output_path` and `threads` are unused; every benchmark receives them.
    """
    import pandas
    from gensim.models import Word2Vec
    from gensim.utils import simple_preprocess

    readers = {"csv": pandas.read_csv, "jsonl": partial(pandas.read_json, lines=True), "parquet": pandas.read_parquet}

    def scan_vocabulary():
        texts = readers[corpus.rpartition(".")[2]](corpus)["text"].dropna()
        return Word2Vec().scan_vocab(map(simple_preprocess, texts))[0]

    seconds, word_count = time_call(scan_vocabulary)
    return {"seconds": seconds, "words": word_count}
