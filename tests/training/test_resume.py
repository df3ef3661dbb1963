"""Checkpoints, resumption and signal handling."""

import os
import pickle
import random
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

import cbow_gpu
from cbow_gpu.runtime.errors import CbowError, Interrupted
from cbow_gpu.settings.recipes import RECIPES, Recipe

from helpers import CLI_COMMAND, LIGHTHOUSE, SAMPLE, assert_same_model, posix_only, run_cli, train_model, write_file


def interrupt_training(corpus=SAMPLE, **options):
    def raise_sigint_midway(progress):
        if progress.fraction > 0.3:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted):
        train_model(corpus, output="model", progress=raise_sigint_midway, **options)


def list_file_names():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize(
    "options", [{"threads": 1}, {"threads": 3, "deterministic": True}, {"optimizer": "adagrad", "stride": 5}], ids=str
)
def test_resumed_run_equals_uninterrupted_run(circle, options):
    interrupt_training(circle[0], **options)
    assert list_file_names() == ["model.checkpoint"]
    assert_same_model(
        train_model(circle[0], output="model", resume=True, **options), train_model(circle[0], **options), 0
    )
    assert list_file_names() == ["model"]


def test_resume_inherits_options_despite_changed_defaults(monkeypatch):
    options = {"recipe": "tuned", "window": 2, "epochs": 4}
    interrupt_training(**options)
    expected = train_model(**options)
    monkeypatch.setitem(RECIPES, "tuned", Recipe({"tokenizer": "ascii", "negatives": 9}))
    assert_same_model(cbow_gpu.train(SAMPLE, output="model", resume=True), expected, 0)


def test_resume_works_on_different_device(gpu):
    interrupt_training(epochs=4)
    assert_same_model(
        train_model(output="model", resume=True, epochs=4, device="cuda", warps=1), train_model(epochs=4), 1e-3
    )


def test_resume_rejects_mismatched_run_and_keeps_checkpoint():
    interrupt_training()
    reordered = write_file("reordered", "\n".join(reversed(SAMPLE.read_text().splitlines())))
    for options, message in [
        ({"resume": True, "window": 2}, r"--window 5 \(not 2\)"),
        ({"resume": True, "corpus": LIGHTHOUSE}, "another corpus"),
        ({"resume": True, "corpus": reordered}, "another corpus"),
        ({}, "unfinished run.*--resume"),
    ]:
        with pytest.raises(CbowError, match=message):
            train_model(output="model", **options)
    assert len(cbow_gpu.load("model.checkpoint").record.losses) == 1


def test_resume_rejects_different_start_from():
    train_model(output="first"), train_model(output="second", seed=2)
    interrupt_training(start_from="first")
    with pytest.raises(CbowError, match="another --start-from"):
        train_model(output="model", resume=True, start_from="second")


def test_resume_rejects_checkpoint_at_output_path():
    interrupt_training()
    write_file("model", Path("model.checkpoint").read_bytes())
    with pytest.raises(CbowError, match="not a finished model"):
        train_model(output="model", resume=True)
    assert list_file_names() == ["model", "model.checkpoint"]


def test_train_saves_periodic_checkpoints_by_default(monkeypatch):
    monkeypatch.setattr("cbow_gpu.training.checkpoints.MIN_SAVE_INTERVAL", 0)
    observed_names = []
    train_model(output="model", progress=lambda report: observed_names.extend(list_file_names()))
    assert "model.checkpoint" in observed_names and list_file_names() == ["model"]


def test_train_preserves_output_created_during_training():
    with pytest.raises(CbowError, match=r"the model was saved to model-2\.cbow"):
        train_model(output="model.cbow", progress=lambda report: write_file("model.cbow", "existing"))
    assert Path("model.cbow").read_text() == "existing" and len(cbow_gpu.load("model-2.cbow").vectors)


def start_training_process(*arguments):
    """Start the CLI with `arguments`, and return the process once it has finished an epoch."""
    process = subprocess.Popen(
        [*CLI_COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    process.stdout.readline()
    return process


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_signal_saves_checkpoint_and_prints_resume_command(circle, name):
    signal_number = getattr(signal, name)
    process = start_training_process(
        "train", circle[0], "--recipe", "word2vec", "--dim", 16, "--epochs", 25, "--device", "cpu"
    )
    process.send_signal(signal_number)
    command = shlex.split(process.communicate()[1].splitlines()[-1])
    assert process.returncode == 128 + signal_number and list_file_names() == ["circle.cbow.checkpoint"]
    assert "Resuming" in run_cli(*command[1:]).stderr and list_file_names() == ["circle.cbow"]


@posix_only
def test_run_resumes_exactly_after_random_kills(circle):
    options = {"recipe": "word2vec", "dim": 16, "epochs": 40, "threads": 2, "min_count": 1, "device": "cpu"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    arguments = "train", circle[0], "-o", "model", "--deterministic", "--checkpoint-every=1", "--resume", *flags
    rng, loaded_count = random.Random(0), 0
    for signal_number in [signal.SIGKILL, signal.SIGHUP] * 3:
        process = start_training_process(*arguments)
        if rng.random() < 0.5:
            process.stdout.close(), process.stderr.close()  # simulates a closed connection
        time.sleep(rng.choice([0.003, 0.15]) * rng.random())  # a save starts right after each epoch's line
        process.send_signal(signal_number)
        assert process.wait() == (-signal_number if signal_number == signal.SIGKILL else 128 + signal_number)
        loaded_count += sum(len(cbow_gpu.load(path).vectors) > 0 for path in Path().glob("model*"))
    run_cli(*arguments)
    assert loaded_count and list_file_names() == ["model"]
    assert_same_model(cbow_gpu.load("model"), train_model(circle[0], deterministic=True, **options), 0)


@posix_only
def test_write_failure_preserves_existing_model():
    expected = train_model(output="model")
    # Bytecode caching is disabled, since the limit would truncate those files.
    size_limit_prefix = "sh", "-c", 'ulimit -f 40; PYTHONDONTWRITEBYTECODE=1 exec "$@"', "sh"
    result = run_cli(
        "train",
        SAMPLE,
        "--recipe=word2vec",
        "--dim=16",
        "--min-count=1",
        "-o",
        "model",
        "--force",
        prefix=size_limit_prefix,
        expect_success=False,
    )
    assert "Cannot write model" in result.stderr and list_file_names() == ["model"]
    assert_same_model(cbow_gpu.load("model"), expected, 0)


@posix_only
def test_sigint_before_training_exits_immediately():
    """Check that SIGINT raises no KeyboardInterrupt, which a compiler callback could suppress."""
    os.mkfifo("pipe")
    process = subprocess.Popen([*CLI_COMMAND, "train", "pipe"])
    with Path("pipe").open("w"):  # opens once the command is reading
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT
    assert list_file_names() == ["pipe"]


@posix_only
@pytest.mark.parametrize("redirection", ["| head -1", ">/dev/full", "2>/dev/full", ">&- 2>&-"])
def test_train_saves_model_when_output_streams_fail(redirection):
    if "full" in redirection and not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    run_cli("train", SAMPLE, "--dim=16", "--json", "-o", "model", prefix=("sh", "-c", f'"$@" {redirection}', "sh"))
    assert len(cbow_gpu.load("model").record.losses) == cbow_gpu.load("model").settings.epochs > 1


@posix_only
def test_ignored_sighup_does_not_stop_training():
    old_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        train_model(output="model", progress=lambda _: signal.raise_signal(signal.SIGHUP))
    finally:
        signal.signal(signal.SIGHUP, old_handler)
    assert list_file_names() == ["model"]


@pytest.mark.parametrize(("fraction", "expected_file"), [(0.3, "model.checkpoint"), (1, "model")])
def test_callback_error_is_raised_after_saving(fraction, expected_file):
    with pytest.raises(ZeroDivisionError):
        train_model(output="model", progress=lambda report: report.fraction >= fraction and 1 / 0)
    assert list_file_names() == [expected_file]


def test_interrupted_error_is_picklable():
    restored = pickle.loads(pickle.dumps(Interrupted(2, "model", "model.checkpoint")))
    assert (restored.signal, restored.output) == (2, "model") and "model.checkpoint" in str(restored)
