"""Recommendations for many histories, as Arrow tables that identify each history."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from cbow_gpu.corpus import documents, histories, readers, sources, text_encoder
from cbow_gpu.inference.predictor import HISTORY_BATCH_SIZE, Predictor, RankingOptions
from cbow_gpu.runtime.errors import OptionError
from cbow_gpu.vectors.tables import build_key_column

log = logging.getLogger(__name__)

COLUMNS = "rank", "item", "probability"


def generate_recommendations(
    predictor: Predictor, source: Any, read_options: documents.ReadOptions, options: RankingOptions
) -> Iterator[pyarrow.Table]:
    """Rank the items for each history in `source`.

    Parameters
    ----------
    predictor
        The model, on its backend.
    source, read_options
        A table of events or an iterable of histories, or the path of either, and how to read it.
    options
        How many items to rank, and which ones are eligible.

    Yields
    ------
    pyarrow.Table
        Consecutive batches of the table that `Model.recommend` describes.
    """
    all_histories, groups = _read_histories(predictor, source, read_options)
    items, history_count, ranked_count = build_key_column(predictor.vocabulary.words), 0, 0
    for batch in batched(all_histories, HISTORY_BATCH_SIZE):
        result = predictor.rank_contexts([(history, []) for history in batch], options)
        indices, ranks = entries = np.nonzero(result.scores > -np.inf)
        if len(indices):
            rows = history_count + indices
            table = pyarrow.table({"row": rows}) if groups is None else groups.take(rows)
            names = [f"group_{name}" if name in COLUMNS else name for name in table.column_names]
            columns = [ranks.astype(np.int32) + 1, items.take(result.rows[entries]), np.exp(result.scores[entries])]
            yield pyarrow.table([*table.columns, *columns], [*names, *COLUMNS])
        history_count, ranked_count = history_count + len(batch), ranked_count + int(np.sum(ranks == 0))
    if not ranked_count:
        raise predictor.build_unknown_keys_error(f"None of the {history_count:,} histories has a recommendation.")
    if ranked_count < history_count:
        log.warning(
            "%s of %s histories get no recommendations: all their items are unknown, or all candidates are excluded.",
            f"{history_count - ranked_count:,}",
            f"{history_count:,}",
        )


def _read_histories(
    predictor: Predictor, source: Any, options: documents.ReadOptions
) -> tuple[Iterator[list[Any]], pyarrow.Table | None]:
    """Return the histories in `source` and, if `options.group_by` is set, a table with the group key of each.

    The histories are tokenised as the training corpus of `predictor` was.
    """
    if not options.group_by:
        cells = text_encoder.iter_texts(Path(source) if isinstance(source, str | os.PathLike) else source, options)
        return map(predictor.parse_history, cells), None
    if predictor.is_ordered and not options.order_by:
        raise OptionError(
            "The model was trained on ordered histories. Pass --order-by with a timestamp or index column."
        )
    stream = readers.open_documents(sources.convert_to_source(source), replace(options, collect_group_keys=True))
    return histories.iter_item_lists(stream, predictor.reader), stream.report.group_keys
