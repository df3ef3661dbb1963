"""A model's loss and perplexity on a corpus that it was not trained on."""

import math
from collections.abc import Iterator
from dataclasses import replace

from cbow_gpu.corpus import documents, readers, sources
from cbow_gpu.corpus.corpus import build_corpus, scan_corpus
from cbow_gpu.corpus.vocabulary import Vocabulary
from cbow_gpu.engines.schedule import Schedule
from cbow_gpu.engines.selection import choose_held_out_batch_size
from cbow_gpu.evaluation.metrics import Score
from cbow_gpu.inference.predictor import Predictor
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.windows import Batch
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.schema import Settings

BATCHES_PER_READ, MIN_BLOCKS_PER_READ = 4, 16  # generating examples costs about as much as scoring a batch
MAX_PROBABILITIES, MIN_BATCH_SIZE = 2**22, 64  # for a batch, in computing the perplexity
MAX_LOSS = 700  # whose exponential still fits in a float64


class HeldOutCorpus:
    """A corpus encoded in a model's vocabulary. Its windows and noise words are the same at every use."""

    def __init__(
        self, network: Network, vocabulary: Vocabulary, stream: readers.DocumentStream, settings: Settings
    ) -> None:
        settings = replace(settings, max_vocab=len(vocabulary), phrases=bool(vocabulary.phrases))
        self.corpus = replace(build_corpus(scan_corpus(stream, settings), settings, vocabulary), vocabulary=vocabulary)
        self.network, self.schedule = network, Schedule(self.corpus, network.settings)
        if next(self.iter_batches(1), None) is None:
            raise CbowError(
                f"The held-out corpus ({self.corpus.token_count:,} tokens) has no complete window of known words."
            )

    def iter_batches(self, batch_size: int) -> Iterator[Batch]:
        """Yield all examples, on the network's backend, in batches of at most `batch_size`."""
        windows, backend, blocks = self.network.windows, self.network.backend, range(self.schedule.block_count)
        blocks_per_read = max(MIN_BLOCKS_PER_READ, BATCHES_PER_READ * batch_size // self.schedule.block_size)
        for start in blocks[::blocks_per_read]:
            block_data = self.schedule.read_blocks(0, blocks[start : start + blocks_per_read])
            examples = windows.generate_examples(block_data.to_device(backend))
            for first in range(0, example_count := len(examples.centres), batch_size):
                yield windows.build_batch(examples, backend.xp.arange(first, min(first + batch_size, example_count)))

    def compute_mean_loss(self, weights: Weights) -> float:
        """Return the mean loss per example of `weights`, as training defines it, so that the two are comparable."""
        network, loss, example_count = self.network, 0.0, 0
        for batch in self.iter_batches(choose_held_out_batch_size(network)):
            hidden = network.compute_hidden(weights, batch)
            loss += network.head.score_batch(weights, hidden, batch.targets, batch.counters).loss
            example_count += len(batch.targets)
        return float(loss) / example_count


def compute_perplexity(predictor: Predictor, corpus: sources.CorpusLike, options: documents.ReadOptions) -> Score:
    """Compute exp of the mean of -ln p(word | context), over the known words of a corpus.

    Parameters
    ----------
    predictor
        The model, on its backend.
    corpus, options
        The text, and how to read it.

    Returns
    -------
    Score
        The perplexity, with the number of predicted words and the number of tokens.
    """
    network, loss, word_count = predictor.network, 0.0, 0
    stream = readers.open_documents(sources.convert_to_source(corpus), options)
    with network.backend.activate_device():
        held_out = HeldOutCorpus(_build_exhaustive_network(network), predictor.vocabulary, stream, network.settings)
        for batch in held_out.iter_batches(max(MAX_PROBABILITIES // len(predictor.vocabulary), MIN_BATCH_SIZE)):
            log_p = network.compute_log_probabilities(predictor.weights, batch)
            loss -= float(log_p[network.backend.xp.arange(len(log_p)), batch.targets].sum(dtype=float))
            word_count += len(log_p)
    return Score(math.exp(min(loss / word_count, MAX_LOSS)), word_count, held_out.corpus.token_count)


def _build_exhaustive_network(network: Network) -> Network:
    """Return `network` with one example for each known word, from its full window, even if a line end truncates it."""
    settings = replace(
        network.settings,
        sample=0,
        stride=1,
        radius="fixed" if network.settings.requires_full_windows else "line",
        window_kind="before" if network.settings.window_kind == "before" else "around",
    )
    return Network(network.backend, settings, network.counts, network.ngrams)
