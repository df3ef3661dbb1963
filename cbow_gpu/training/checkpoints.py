"""The output paths of a run, saving its checkpoints and its model, and validating a checkpoint for resumption."""

import glob
import itertools
import logging
import os
import re
import time
from dataclasses import asdict
from pathlib import Path

from cbow_gpu.io import files
from cbow_gpu.model import loading, schema
from cbow_gpu.model.model import Model
from cbow_gpu.model.record import Record
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.parallel.cluster import Cluster
from cbow_gpu.runtime.errors import CbowError, OptionError
from cbow_gpu.settings.schema import Options, Run, format_flag
from cbow_gpu.training.state import RunState

log = logging.getLogger(__name__)

MIN_SAVE_INTERVAL = 60.0  # seconds between checkpoints
MAX_OVERHEAD = 0.02  # the maximum fraction of the run time that is spent saving checkpoints


def get_checkpoint_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.checkpoint")


def choose_output_path(stem: str, resume: bool = False) -> Path:
    """Return the first unused path of `stem`.cbow, `stem`-2.cbow and so on.

    With `resume`, return the one with the newest checkpoint, if any has a checkpoint.
    """
    checkpoints = [
        path
        for suffix in ("", "-[0-9]*")
        for path in glob.glob(f"{glob.escape(stem)}{suffix}.cbow.checkpoint")  # noqa: PTH207 (may be absolute)
        if re.fullmatch(r"(-[0-9]{1,3})?\.cbow\.checkpoint", path[len(stem) :])
    ]
    if resume and checkpoints:
        return Path(max(checkpoints, key=os.path.getmtime)).with_suffix("")
    candidates = (Path(f"{stem}-{number}.cbow" if number > 1 else f"{stem}.cbow") for number in itertools.count(1))
    return next(path for path in candidates if not os.path.lexists(path) and not get_checkpoint_path(path).exists())


class Checkpointer:
    """The writer of a run's checkpoint and model files. Only rank 0 writes, and only if `run.output` is set."""

    def __init__(self, run: Run, cluster: Cluster, input_paths: list[Path]) -> None:
        """Fail early if `run.output` is not writable, or if saving would overwrite `input_paths` or an earlier run.

        Rank 0 of `cluster` checks the paths, and its error is raised on every rank.
        """
        self.run, self.output, self.cluster = run, run.output, cluster
        self._next_save_time = time.monotonic() + MIN_SAVE_INTERVAL
        self._previous_run: tuple[Path, schema.ModelContents] | None = None  # the file to resume from
        if self.output is None:
            if run.resume or run.checkpoint_every:
                option = "--resume" if run.resume else f"--checkpoint-every {run.checkpoint_every}"
                raise OptionError(f"Checkpoints require --output, which sets their path, got {option} without it.")
            return
        with cluster.propagate_errors():
            if cluster.rank == 0:
                self._check_output_paths(self.output, input_paths)
        if run.resume:
            self._previous_run = self._load_previous_run(self.output)

    def get_inherited_options(self, user_options: Options) -> Options:
        """Return all settings of the resumed run, or {} if there is none. Raise if `user_options` conflict.

        Inheriting every setting lets a run resume after an upgrade that changes the defaults.
        """
        if self._previous_run is None:
            return {}
        path, contents = self._previous_run
        if contents.settings is None:
            raise _build_resume_error(path, "another tool")
        stored = asdict(contents.settings)
        if conflicts := [name for name in user_options if user_options[name] != stored[name]]:
            raise _build_resume_error(
                path,
                ", ".join(f"{format_flag(name)} {stored[name]} (not {user_options[name]})" for name in conflicts),
            )
        return stored

    def load_finished_model(self, state: RunState) -> Model | None:
        """Return the saved model if the run in `state` has already finished. Raise if the saved run does not match."""
        if self._previous_run is None:
            return None
        path, contents = self._previous_run
        if mismatch := _describe_mismatch(contents.record, state.record):
            raise _build_resume_error(path, mismatch)
        if path != self.output:
            return None
        if len(contents.record.losses) < state.settings.epochs:
            raise CbowError(
                f"{path} is a checkpoint, not a finished model. Remove it, or rename it to {get_checkpoint_path(path)}."
            )
        self._remove_temporary_files(path)
        model = loading.build_model(contents, path)
        assert isinstance(model, Model)
        return model

    def restore_state(self, state: RunState) -> Weights | None:
        """Restore `state` from the checkpoint and return its weights, or return None if there is no checkpoint."""
        if self._previous_run is None:
            return None
        (_, contents), self._previous_run = self._previous_run, None
        state.record, state.epoch_progress = contents.record, contents.epoch_progress
        return contents.weights

    def is_due(self, state: RunState) -> bool:
        if self.run.checkpoint_every:
            return state.epoch_progress.block_count == 0 and state.epoch % self.run.checkpoint_every == 0
        return self.output is not None and time.monotonic() >= self._next_save_time

    def save_checkpoint(self, state: RunState, weights: Weights) -> None:
        start = time.monotonic()
        if self.output and self.cluster.rank == 0:
            schema.write_contents(get_checkpoint_path(self.output), state.build_checkpoint(weights))
        self._next_save_time = time.monotonic() + max(MIN_SAVE_INTERVAL, (time.monotonic() - start) / MAX_OVERHEAD)

    def save_model(self, model: Model) -> None:
        if self.output is None or self.cluster.rank > 0:
            return
        if self.output.exists() and not self.run.force:
            model.save(fallback_path := choose_output_path(str(self.output.with_suffix(""))))
            raise CbowError(f"{self.output} was created during training, so the model was saved to {fallback_path}.")
        model.save(self.output, self.run.force)
        self._remove_temporary_files(self.output)

    def _check_output_paths(self, output: Path, input_paths: list[Path]) -> None:
        files.check_not_an_input(output, input_paths)
        may_be_finished = self.run.resume and files.is_model(output)
        files.check_writable(output, self.run.force or may_be_finished)
        checkpoint = get_checkpoint_path(output)
        files.check_not_an_input(checkpoint, input_paths)
        files.check_writable(checkpoint, force=True)
        if checkpoint.exists() and not (self.run.resume or self.run.force):
            raise CbowError(
                f"{checkpoint} contains an unfinished run. Continue with --resume, or restart with --force."
            )

    def _load_previous_run(self, output: Path) -> tuple[Path, schema.ModelContents] | None:
        """Return the path and contents of the model at `output` or else its checkpoint; None if neither exists."""
        path = output if output.exists() and not self.run.force else get_checkpoint_path(output)
        contents = schema.read_contents(path) if path.exists() else None
        position = contents and (len(contents.record.losses), contents.epoch_progress.block_count)
        if len(set(self.cluster.allgather(position))) > 1:
            raise CbowError(f"{path} differs between MPI ranks. Store it on a shared file system.")
        if contents is None:
            log.info("There is no checkpoint to resume, so training starts from the beginning.")
            return None
        return path, contents

    def _remove_temporary_files(self, output: Path) -> None:
        if self.cluster.rank == 0:
            get_checkpoint_path(output).unlink(missing_ok=True)
            files.remove_partial_files(output)
            files.remove_partial_files(get_checkpoint_path(output))


def _build_resume_error(path: Path, mismatch: str) -> CbowError:
    return CbowError(f"Cannot resume {path}: it was trained with {mismatch}. For a warm start, use --start-from.")


def _describe_mismatch(stored: Record, current: Record) -> str:
    """Describe how the `stored` run differs from the `current` one, or return "" if they match."""
    if stored.ranks != current.ranks:
        return f"{stored.ranks} MPI rank(s), not {current.ranks}"
    if stored.tokens != current.tokens:
        return f"another corpus, of {stored.tokens:,} tokens and not {current.tokens:,}"
    if stored.origin != current.origin:
        return "another --start-from"
    return "another corpus with the same token count" if stored.fingerprint != current.fingerprint else ""
