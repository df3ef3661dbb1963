"""The training loop. Between engine steps it reports progress, saves checkpoints and handles signals."""

import itertools
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from cbow_gpu.engines.base import Engine
from cbow_gpu.evaluation.held_out import HeldOutCorpus
from cbow_gpu.model.model import Model
from cbow_gpu.model.record import EpochProgress
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.parallel.cluster import Cluster
from cbow_gpu.runtime.errors import CbowError, Interrupted
from cbow_gpu.training.checkpoints import Checkpointer, get_checkpoint_path
from cbow_gpu.training.model_builder import ModelBuilder
from cbow_gpu.training.signals import defer_signals
from cbow_gpu.training.state import RunState

log = logging.getLogger(__name__)

# Divergence thresholds, as multiples of an untrained model's loss: for any single step, and for the last epoch.
MAX_STEP_LOSS_RATIO, MAX_FINAL_LOSS_RATIO = 10, 2
MAX_WORDS_PER_EXAMPLE = 10  # over the whole run: with fewer examples, most vectors keep their random initial values


@dataclass(frozen=True)
class Progress:
    """The argument of the progress callback: sent several times a second, after each epoch, and per `report_every`."""

    event: Literal["step", "epoch", "batches"]
    epoch: int  # zero-based
    fraction: float  # of the whole run
    loss: float  # the mean per example, over the current epoch or the reported batches
    words_per_second: float
    validation_loss: float | None = None
    batches: int | None = None


Callback = Callable[[Progress], object]


@dataclass
class TrainingLoop:
    state: RunState
    engine: Engine
    checkpointer: Checkpointer
    model_builder: ModelBuilder
    cluster: Cluster
    callback: Callback | None
    validation: HeldOutCorpus | None = None
    _example_count: float = field(init=False)  # in the whole run; inf if resumed after an epoch that had examples
    _callback_error: Exception | None = field(init=False, default=None)

    def run_epochs(self) -> Model:
        state, run = self.state, self.checkpointer.run
        self._example_count = (
            math.inf if any(loss > 0 for loss in state.record.losses) else state.epoch_progress.example_count
        )
        if run.report_every:
            self.engine.on_batch = self._build_batch_callback(run.report_every)
        with defer_signals(run.output is not None) as signals:
            while not state.is_finished:
                self._train_step()
                if state.epoch_progress.block_count == self.engine.block_count:
                    self._finish_epoch()
                if not state.is_finished:
                    self._checkpoint_and_handle_signals(max(signals, default=0))
            log.debug("Done: training")
            model = self.model_builder.build_model(self._collect_final_weights(), run.output)
            with self.cluster.propagate_errors():
                self.checkpointer.save_model(model)
        if self._callback_error:
            raise self._callback_error
        return model

    def _train_step(self) -> None:
        engine, totals, start = self.engine, self.state.epoch_progress, time.perf_counter()
        blocks = range(totals.block_count, min(totals.block_count + engine.blocks_per_step, engine.block_count))
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):  # divergence is detected from the loss
            loss, example_count = engine.train_blocks(self.state.epoch, blocks)
        self.state.epoch_progress = EpochProgress(
            blocks.stop, totals.loss_sum + loss, totals.example_count + example_count
        )
        self._example_count += example_count
        self.state.record.train_seconds += time.perf_counter() - start
        if not loss <= MAX_STEP_LOSS_RATIO * engine.network.estimate_initial_loss() * example_count:
            raise self._build_divergence_error(f"the loss reached {loss / example_count:.3g}")
        self._report_progress(self._build_progress("step"))

    def _finish_epoch(self) -> None:
        record, progress = self.state.record, self._build_progress("epoch")
        if self.validation:
            self.engine.sync_weights()
            record.validation_losses.append(self.validation.compute_mean_loss(self.engine.weights))
            progress = replace(progress, validation_loss=record.validation_losses[-1])
        record.losses.append(progress.loss)
        self.state.epoch_progress = EpochProgress()
        self._report_progress(progress)

    def _checkpoint_and_handle_signals(self, signal_number: int) -> None:
        """Save a checkpoint if one is due. After a signal or a callback error on any rank, save and then raise.

        `signal_number` is the signal that this rank received, or 0. All ranks reach the same decision.
        """
        local_status = signal_number, self._callback_error is not None, self.checkpointer.is_due(self.state)
        signals, errors, is_due = zip(*self.cluster.allgather(local_status), strict=True)
        if is_due[0] or any(signals) or any(errors):
            self.engine.sync_weights()
            weights = self._require_finite_weights(self.engine.get_host_weights(self.engine.weights))
            # This is also a barrier: if one rank exited before the save ended, the launcher would kill all ranks.
            with self.cluster.propagate_errors():
                self.checkpointer.save_checkpoint(self.state, weights)
        if any(errors):
            raise self._callback_error or CbowError("The progress callback raised an exception on MPI rank 0.")
        if any(signals) and (output := self.checkpointer.output):
            raise Interrupted(max(signals), str(output), str(get_checkpoint_path(output)))

    def _collect_final_weights(self) -> Weights:
        if self._example_count * MAX_WORDS_PER_EXAMPLE < np.count_nonzero(self.state.vocabulary.counts):
            raise self._build_too_few_examples_error()
        if (loss := self.state.record.losses[-1]) > MAX_FINAL_LOSS_RATIO * self.engine.network.estimate_initial_loss():
            raise self._build_divergence_error(
                f"the final loss is {loss:.3g}, over {MAX_FINAL_LOSS_RATIO} times the initial loss"
            )
        return self._require_finite_weights(self.engine.finalize_weights())

    def _require_finite_weights(self, weights: Weights) -> Weights:
        if not all(np.isfinite(table.sum()) for table in weights.values()):
            raise self._build_divergence_error("the weights contain NaN or infinity")
        return weights

    def _report_progress(self, progress: Progress) -> None:
        """Pass `progress` to the callback. If the run has an output, defer any exception until the run is saved."""
        try:
            if self.callback and not self._callback_error:
                self.callback(progress)
        except Exception as error:
            if self.checkpointer.output is None:
                raise
            self._callback_error = error

    def _build_progress(self, event: Literal["step", "epoch", "batches"]) -> Progress:
        state, totals = self.state, self.state.epoch_progress
        epochs_done = state.epoch + totals.block_count / self.engine.block_count
        words_per_second = epochs_done * state.record.tokens / max(state.record.train_seconds, 1e-9)
        loss = totals.loss_sum / totals.example_count if totals.example_count else math.nan
        return Progress(event, state.epoch, epochs_done / state.settings.epochs, loss, words_per_second)

    def _build_batch_callback(self, report_interval: int) -> Callable[[float], None]:
        losses: list[float] = []
        batch_counts = itertools.count(report_interval, report_interval)

        def record_batch_loss(loss: float) -> None:
            losses.append(loss)
            if len(losses) == report_interval:
                self._report_progress(
                    replace(
                        self._build_progress("batches"), loss=sum(losses) / report_interval, batches=next(batch_counts)
                    )
                )
                losses.clear()

        return record_batch_loss

    def _build_too_few_examples_error(self) -> CbowError:
        settings = self.state.settings
        remedies = {
            f"--sample 0, since --sample {settings.sample:g} drops tokens": self.engine.schedule.kept_fraction < 1,
            f"a --stride below {settings.stride}": settings.stride > 1,
            "--boundary none, if contexts may span lines": settings.boundary != "none",
            "a larger corpus": True,
        }
        advice = ", or ".join(remedy for remedy, applies in remedies.items() if applies)
        return CbowError(
            f"Training generated {self._example_count:,} examples, too few to train the vectors, "
            f"so no model was written. Try {advice}."
        )

    def _build_divergence_error(self, reason: str) -> CbowError:
        return CbowError(
            f"Training diverged: {reason}, so no model was written. Try an --lr below {self.state.settings.lr:g}."
        )
