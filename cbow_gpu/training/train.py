"""`cbow_gpu.train`: the top-level sequence of steps from a corpus and options to a model."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from cbow_gpu.corpus import documents, histories, readers, sharding
from cbow_gpu.corpus.corpus import Corpus, build_corpus, scan_corpus
from cbow_gpu.corpus.query_reader import QueryReader
from cbow_gpu.corpus.sources import CorpusLike, Files, Source, convert_to_source, convert_to_texts, estimate_token_count
from cbow_gpu.corpus.subwords import SubwordIndex
from cbow_gpu.corpus.text.stop_words import read_stop_words
from cbow_gpu.engines import base, device, limits, memory, selection
from cbow_gpu.engines.schedule import Schedule
from cbow_gpu.evaluation.held_out import HeldOutCorpus
from cbow_gpu.io import archives, files
from cbow_gpu.io.tables.readers import FORMAT_BY_EXTENSION
from cbow_gpu.model.model import Model
from cbow_gpu.model.record import Record
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.optimizers import OPTIMIZERS
from cbow_gpu.parallel.cluster import Cluster, get_cluster
from cbow_gpu.parallel.launcher import get_launch_rank
from cbow_gpu.runtime import blas, terminal, threads
from cbow_gpu.runtime.backend import CPU
from cbow_gpu.runtime.errors import Interrupted, OptionError
from cbow_gpu.settings import resolve, validation
from cbow_gpu.settings.schema import Options, Origin, Run, Settings, format_flag
from cbow_gpu.settings.stats import CorpusStats, VocabularyStats
from cbow_gpu.training import checkpoints, display, loop, summary
from cbow_gpu.training.model_builder import ModelBuilder
from cbow_gpu.training.state import RunState
from cbow_gpu.training.warm_start import WarmStart

log = logging.getLogger(__name__)


def train(
    corpus: CorpusLike = None,
    *,
    texts: Iterable[str] | None = None,
    progress: loop.Callback | bool | None = None,
    **options: Any,
) -> Model:
    """Train a model.

    Parameters
    ----------
    corpus
        A path, a list of paths, a table, or an iterable of token lists. An iterable is consumed only once.
    texts
        Raw strings to tokenize, as an alternative to `corpus`.
    progress
        A callback that receives each `Progress`, or whether to print a summary and a progress bar. By default, they
        are printed in a terminal or a notebook.
    **options
        The options of `cbow-gpu train --help`, with underscores for hyphens. With `output`, the model is saved and the
        run is checkpointed.

    Returns
    -------
    Model
        The trained model.
    """
    if progress is None:
        progress = terminal.is_interactive()
    with display.show_progress() if progress is True and get_launch_rank() == 0 else nullcontext(progress) as callback:
        return _run_training(corpus, texts, callback if callable(callback) else None, options)


def _run_training(
    corpus: CorpusLike, texts: Iterable[str] | None, progress: loop.Callback | None, options: Options
) -> Model:
    cluster = get_cluster()
    try:
        user_options = validation.validate_options(_load_stop_words(options))
        run = Run(**{field.name: user_options.pop(field.name) for field in fields(Run) if field.name in user_options})
        if (corpus is None) == (texts is None):
            raise OptionError(f"Pass exactly one of corpus= and texts=, got {'neither' if corpus is None else 'both'}.")
        with cluster.propagate_errors():
            source = convert_to_source(corpus, run.include) if texts is None else convert_to_texts(texts)
        return _TrainingRun(source, user_options, run, cluster).train_model(progress if cluster.rank == 0 else None)
    except Interrupted:
        raise
    except BaseException:
        cluster.signal_failure()
        raise


def _load_stop_words(options: Options) -> Options:
    """Return `options`, with `stop_words` replaced by the words in that file if it is a path."""
    if not isinstance(path := options.get("stop_words"), str | os.PathLike):
        return options
    if isinstance(output := options.get("output"), str | os.PathLike):
        files.check_not_an_input(Path(output), [Path(path)])
    return options | {"stop_words": read_stop_words(Path(path))}


def _check_source_options(source: Source, user_options: Options, run: Run) -> None:
    file_options = [name for name in ("encoding", "bad_bytes") if name in user_options] + ["include"] * bool(
        run.include
    )
    if file_options and not isinstance(source, Files):
        raise OptionError(f"{format_flag(file_options[0])} has no effect on a corpus that is not read from files.")
    if run.group_by and "separator" in user_options:
        raise OptionError(
            f"--separator has no effect with --group-by, which treats each cell as one item, "
            f"got --separator {user_options['separator']!r}."
        )


def _hold_out_last_items(stream: readers.DocumentStream, settings: Settings) -> readers.DocumentStream:
    if stream.token_kind == "words" and not settings.has_items:
        raise OptionError(
            "--hold-out requires item histories, got text. For the loss on held-out text, use --validation."
        )
    return histories.drop_last_items(stream, QueryReader.from_settings(settings), settings.has_baskets)


class _TrainingRun:
    def __init__(self, source: Source, user_options: Options, run: Run, cluster: Cluster) -> None:
        """Validate everything in `user_options` and `run` that can be checked without reading `source`.

        `cluster` holds the MPI ranks that share the run.
        """
        self.source, self.run, self.cluster = source, run, cluster
        self.thread_count = selection.choose_thread_count(run, cluster)
        _check_source_options(source, user_options, run)
        with cluster.propagate_errors():
            self.validation = convert_to_source(run.validation) if run.validation else None
            self.warm_start = WarmStart(run.start_from) if run.start_from else None
        self.checkpointer = checkpoints.Checkpointer(run, cluster, self._get_input_paths())
        inherited = self.checkpointer.get_inherited_options(user_options) or (
            self.warm_start.get_inherited_options(user_options) if self.warm_start else {}
        )
        self.resolve_settings: Callable[[CorpusStats], Settings] = partial(
            resolve.resolve_settings, user_options, inherited
        )
        self.resolve_with_origins = partial(resolve.resolve_with_origins, user_options, inherited)

        has_sets = "separator" in user_options or (bool(run.group_by) and not run.order_by)
        self.stats = CorpusStats(token_kind="ids" if has_sets or run.group_by else "words", has_sets=has_sets)
        settings = self.resolve_settings(self.stats)
        self._check_settings(settings, "radius" in user_options)
        self.read_options = documents.ReadOptions(
            settings.encoding, settings.bad_bytes == "skip", run.column, settings.separator, run.group_by, run.order_by
        )
        self.device = device.DeviceSelector(run, cluster, self._estimate_settings(), estimate_token_count(source))

    def train_model(self, callback: loop.Callback | None) -> Model:
        stats, corpus, report = self._read_corpus()
        settings, origins = self.resolve_with_origins(stats)
        threads.release_freed_memory()
        log.debug("Done: reading")
        state = self._create_state(settings, origins, corpus)
        if finished_model := self.checkpointer.load_finished_model(state):
            log.info("%s is already finished.", self.run.output)
            return finished_model

        schedule = Schedule(corpus, settings, self.cluster.rank)
        backend = self.device.select_backend(schedule)
        log.debug("Done: waiting for the device")
        selection.check_engine(settings, self.run, backend.device)
        with backend.activate_device(), blas.limit_blas_threads(self.thread_count):
            ngrams = state.subwords.find_rows(state.vocabulary.words) if state.subwords else None
            model_builder = ModelBuilder(state, ngrams, backend, self.thread_count)
            network = Network(backend, settings, state.vocabulary.counts, ngrams)
            with self.cluster.propagate_errors():
                memory.check_memory(network, self.run, self.cluster)
            held_out = self._load_validation_corpus(network, corpus)
            weights = self._initialize_weights(network, state, corpus)
            engine = selection.create_engine(network, schedule, weights, self.run, self.cluster)
            del weights  # the engine may have copied them
            state.record.device, state.record.engine = backend.name, engine.name
            summary.log_run_summary(state, corpus, report, engine.description)
            log.debug("Done: setting up")
            return loop.TrainingLoop(
                state, engine, self.checkpointer, model_builder, self.cluster, callback, held_out
            ).run_epochs()

    def _get_input_paths(self) -> list[Path]:
        """Return the paths that the output must not overwrite. A `start_from` model file may be overwritten."""
        paths = [
            path for source in (self.source, self.validation) if isinstance(source, Files) for path in source.paths
        ]
        start_from = self.run.start_from
        return paths + ([start_from] if start_from and not files.is_model(start_from) else [])

    def _check_settings(self, settings: Settings, is_radius_explicit: bool) -> None:
        if self.warm_start:
            self.warm_start.check_freeze(settings)
        elif settings.freeze:
            raise OptionError("--freeze has no effect without --start-from.")
        if self.run.group_by and (settings.radius == "line") == bool(self.run.order_by) and not is_radius_explicit:
            data_kind, advice = ("baskets", "Omit") if self.run.order_by else ("ordered histories", "Pass")
            raise OptionError(
                f"The model was trained on {data_kind} (--radius {settings.radius}). "
                f"{advice} --order-by, or set --radius explicitly."
            )
        selection.check_engine(settings, self.run, self.run.device)

    def _estimate_settings(self) -> Settings:
        """Predict the final settings, so that GPU kernels can be compiled while the corpus is read."""
        word_count, token_count = limits.ESTIMATED_VOCABULARY_SIZE, estimate_token_count(self.source)
        vocabulary = VocabularyStats(word_count, word_count, token_count, limits.ESTIMATED_LINE_LENGTH)
        return self.resolve_settings(replace(self.stats, token_count=token_count, vocabulary=vocabulary))

    def _load_validation_corpus(self, network: Network, corpus: Corpus) -> HeldOutCorpus | None:
        if not isinstance(self.validation, Files):
            return None
        is_table = self.run.group_by or archives.get_format_extension(self.validation.paths[0]) in FORMAT_BY_EXTENSION
        options = self.read_options if is_table else replace(self.read_options, columns=())
        return HeldOutCorpus(
            network, corpus.vocabulary, readers.open_documents(self.validation, options), network.settings
        )

    def _read_corpus(self) -> tuple[CorpusStats, Corpus, documents.ReadReport]:
        """Read the corpus in stages. Each adds statistics, which resolve the settings that the next stage needs."""
        shard = sharding.Shard(self.cluster.rank, self.cluster.size, self.cluster.allgather)
        thread_count = min(self.thread_count, self.cluster.count_cores())
        with self.cluster.propagate_errors():
            stream = readers.open_documents(self.source, self.read_options, shard)
        stats = self._compute_sample_stats(stream)
        with self.cluster.propagate_errors():
            settings = self.resolve_settings(stats)
            if self.run.hold_out:
                stream = _hold_out_last_items(stream, settings)
            scanned = scan_corpus(stream, settings, thread_count, self.device.check_startup)
        report = documents.ReadReport.from_reports(shard.allgather(stream.report))

        token_count = sum(shard.allgather(int(scanned.counts.sum())))
        stats = replace(stats, token_count=token_count, boundary=report.detected_boundary)
        old_vocabulary = self.warm_start.vocabulary if self.warm_start else None
        corpus = build_corpus(scanned, self.resolve_settings(stats), old_vocabulary, shard, thread_count)
        return replace(stats, vocabulary=corpus.stats), corpus, report

    def _compute_sample_stats(self, stream: readers.DocumentStream) -> CorpusStats:
        """Return the statistics of the sample of `stream`. All ranks use the token kind and order of rank 0's shard."""
        allgather = self.cluster.allgather
        stats = replace(
            self.stats, is_tokenized=any(allgather(stream.is_tokenized)), token_kind=allgather(stream.token_kind)[0]
        )
        looks_unordered = self.resolve_settings(stats).has_items and allgather(stream.is_unordered())[0]
        return replace(stats, looks_unordered=looks_unordered)

    def _create_state(self, settings: Settings, origins: dict[str, Origin], corpus: Corpus) -> RunState:
        buckets, origin = (self.warm_start.buckets, self.warm_start.fingerprint) if self.warm_start else (None, "")
        subwords = SubwordIndex.from_vocabulary(corpus.vocabulary, settings, buckets) if settings.subwords else None
        record = Record(corpus.token_count, corpus.fingerprint, origin, origins, ranks=self.cluster.size)
        return RunState(settings, corpus.vocabulary, subwords, record, self.warm_start)

    def _initialize_weights(self, network: Network, state: RunState, corpus: Corpus) -> Weights:
        """Return the initial weights and optimiser state of `network`. When resuming, also restore `state`.

        A warm start with a new head first trains that head on `corpus`.
        """
        weights, optimizer = network.initialize_weights(), OPTIMIZERS[network.settings.optimizer](CPU)
        if self.warm_start:
            self.warm_start.transfer_weights(network, weights, state.vocabulary)
        if restored_weights := self.checkpointer.restore_state(state):
            return restored_weights

        def create_engine(frozen_network: Network, tables: Weights) -> base.Engine:
            schedule = Schedule(corpus, frozen_network.settings, self.cluster.rank)
            return selection.create_engine(
                frozen_network, schedule, tables | optimizer.initialize_state(tables), self.run, self.cluster
            )

        if self.warm_start:
            weights = self.warm_start.fit_head(network, weights, create_engine)
        return weights | optimizer.initialize_state(weights)
