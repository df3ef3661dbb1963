"""Next-item evaluation: predicting the last item of each history from the items before it."""

import logging
from collections import Counter
from itertools import batched, chain

import numpy as np

from cbow_gpu.corpus import documents, histories, readers, sources
from cbow_gpu.evaluation import baselines, metrics
from cbow_gpu.inference.predictor import HISTORY_BATCH_SIZE, Predictor, RankingOptions
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.recipes.items import EVENT_OPTIONS

log = logging.getLogger(__name__)

CUTOFF = 10  # the k of hit rate and NDCG at k


def evaluate_next_item(
    predictor: Predictor, corpus: sources.CorpusLike, options: documents.ReadOptions
) -> metrics.NextItemScore:
    """Score a model and the popularity baseline on the last item of each history.

    Parameters
    ----------
    predictor
        The model, on its backend.
    corpus, options
        The histories or the table of events, and how to read them.

    Returns
    -------
    NextItemScore
    """
    stream = readers.open_documents(sources.convert_to_source(corpus), options)
    if stream.token_kind == "events":
        raise CbowError(f"The corpus appears to be a table of events, not histories. Pass {EVENT_OPTIONS}.")
    baseline = baselines.PopularityBaseline(predictor.vocabulary.total_counts)
    sums, is_recommended = np.zeros((2, 2)), np.zeros(len(predictor.vocabulary), bool)
    covered, total, unusable, item_counts = 0, 0, 0, Counter[str | int]()
    all_histories = histories.iter_histories(stream, predictor.reader, are_baskets=not predictor.is_ordered)
    for batch in batched(all_histories, HISTORY_BATCH_SIZE):
        item_counts.update(chain.from_iterable(batch))
        cases = [(items, last) for *items, last in batch if items and last not in predictor.get_excluded_keys(items)]
        total, unusable = total + len(cases), unusable + len(batch) - len(cases)
        result = predictor.rank_contexts([(items, []) for items, _ in cases], RankingOptions(CUTOFF))
        for (items, last), ranking in zip(cases, result.to_rankings(), strict=True):
            target, rows = predictor.get_row(last), [row for row, _ in ranking]
            popular_rows = baseline.recommend(CUTOFF, predictor.get_excluded_rows(items))
            sums += metrics.compute_hit_and_ndcg(rows, target), metrics.compute_hit_and_ndcg(popular_rows, target)
            is_recommended[rows] = True
            covered += bool(rows) and target is not None
    if not covered:
        raise predictor.build_unknown_keys_error(
            f"No line has both a history and a last item in the vocabulary ({total:,} evaluated)."
        )
    _warn_if_training_data(predictor, item_counts)
    (hit_rate, ndcg), popular = (sums / total).tolist()
    return metrics.NextItemScore(hit_rate, ndcg, covered, total, unusable, float(is_recommended.mean()), *popular)


def _warn_if_training_data(predictor: Predictor, item_counts: Counter[str | int]) -> None:
    """Log a warning if `item_counts` equal the training corpus counts in `predictor.vocabulary`."""
    counts = np.zeros_like(predictor.vocabulary.counts)
    for item, count in item_counts.items():
        if (row := predictor.get_row(item)) is not None:
            counts[row] += count
    if np.array_equal(counts, predictor.vocabulary.counts):
        log.warning("The model was trained on these last items, so its score is inflated. Train one with --hold-out.")
