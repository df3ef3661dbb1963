"""Tests of real MPI jobs of two or more ranks, on the loopback interface."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import cbow_gpu

from helpers import (
    CLI_COMMAND,
    FAKE_CUPY_ENV,
    SAMPLE,
    assert_same_model,
    parse_json_lines,
    run_cli,
    train_model,
    write_file,
)
from launch import MPIEXEC, build_mpiexec_command

pytestmark = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs mpich")
OPTIONS = "--recipe=word2vec", "--dim=16", "--min-count=1", "--threads=1", "--json", "-o", "model"


def run_mpi_job(*arguments, rank_count=2, **options):
    return run_cli("train", *OPTIONS, *arguments, prefix=build_mpiexec_command(rank_count), **options)


def test_two_ranks_match_single_process_vocabulary_and_quality(circle):
    corpus, pairs = circle
    result = run_mpi_job(corpus, "--epochs=2")
    assert [event["event"] for event in parse_json_lines(result)] == ["epoch", "epoch", "done"]
    assert result.stderr.count("Corpus") == 1
    distributed, single = cbow_gpu.load("model"), train_model(corpus, threads=1)
    assert distributed.vocabulary.words == single.vocabulary.words
    assert distributed.vocabulary.counts.tolist() == single.vocabulary.counts.tolist()
    assert distributed.vectors.evaluate_word_pairs(pairs).score > single.vectors.evaluate_word_pairs(pairs).score - 0.02


def test_ranks_converge_on_few_frequent_ids():
    rng = np.random.default_rng(0)
    np.savetxt("baskets", 10 * rng.integers(5, size=(100_000, 1)) + rng.integers(10, size=(100_000, 8)), "%d")
    options = {"sample": 0, "radius": "line", "epochs": 1}
    run_mpi_job("baskets", *(f"--{name}={value}" for name, value in options.items()), rank_count=3)
    assert cbow_gpu.load("model").record.losses[0] < 1.1 * train_model("baskets", threads=1, **options).record.losses[0]


def test_empty_shard_does_not_deadlock():
    corpus = write_file("utf16.txt", SAMPLE.read_text().encode("utf-16"))  # cannot be split into shards
    run_mpi_job(corpus, "--epochs=2", "--phrases", rank_count=3)
    assert_same_model(cbow_gpu.load("model"), train_model(corpus, phrases=True), 1e-3)


def test_cuda_engine_accepts_empty_shard(fake_cupy):
    corpus = write_file("utf16.txt", SAMPLE.read_text().encode("utf-16"))
    run_mpi_job(corpus, "--epochs=2", "--device=cuda", "--warps=1", env=FAKE_CUPY_ENV)
    assert_same_model(cbow_gpu.load("model"), train_model(corpus), 1e-3)


@pytest.mark.parametrize("options", [(), ("--optimizer=adagrad", "--batch-size=32")], ids=str)
def test_ranks_train_on_shared_gpu(fake_cupy, options):
    *epochs, result = parse_json_lines(run_mpi_job(SAMPLE, "--device=cuda", "--sample=0", *options, env=FAKE_CUPY_ENV))
    assert result["device"] == "cuda" and epochs[-1]["loss"] < 0.9 * epochs[0]["loss"]


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
def test_killed_rank_terminates_job_and_run_resumes(circle, signal_name):
    arguments = str(circle[0]), "--epochs=8", "--checkpoint-every=1", "--resume", "--deterministic"
    launcher = subprocess.Popen(
        [*build_mpiexec_command(2), *CLI_COMMAND, "train", *OPTIONS, *arguments], stdout=subprocess.PIPE
    )
    for _ in range(2):
        launcher.stdout.readline()
    ranks = [child for child in psutil.Process(launcher.pid).children(recursive=True) if "cbow_gpu" in child.cmdline()]
    ranks[-1].send_signal(getattr(signal, signal_name))
    launcher.communicate(timeout=30)
    assert launcher.returncode != 0 and cbow_gpu.load("model.checkpoint").record.losses
    assert "Resuming" in run_mpi_job(*arguments).stderr
    resumed = cbow_gpu.load("model")
    Path("model").unlink()
    run_mpi_job(*arguments)
    assert_same_model(resumed, cbow_gpu.load("model"), 0)


def test_error_in_one_rank_terminates_job_with_its_message():
    result = run_mpi_job(write_file("text", SAMPLE.read_bytes() + b"caf\xe9 au lait"), expect_success=False)
    assert "Error: In rank 1: text is not utf-8" in result.stderr


def test_job_fails_without_mpi4py():
    write_file("hidden/mpi4py.py", "raise ImportError")
    result = run_mpi_job(SAMPLE, env={"PYTHONPATH": os.fspath(Path("hidden").resolve())}, expect_success=False)
    assert "needs mpi4py" in result.stderr and not Path("model").exists()


def run_mpi_program(code):
    """Run the Python source `code` on two ranks, and return their standard output."""
    prelude = f"import cbow_gpu, subprocess, sys; SAMPLE = {str(SAMPLE)!r}\n"
    command = [*build_mpiexec_command(2), sys.executable, "-c", prelude + code]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_ranks_connect_through_pmi_port():
    run_cli("train", SAMPLE, *OPTIONS, prefix=[*build_mpiexec_command(2), "-pmi-port"])
    assert cbow_gpu.load("model").record.ranks == 2


def test_unconnected_srun_tasks_are_rejected_unless_mpi_is_disabled():
    tasks = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0", "UCX_TLS": "self,sm"}
    assert "--mpi=pmix" in run_cli("train", SAMPLE, *OPTIONS, env=tasks, expect_success=False).stderr
    run_cli("train", SAMPLE, *OPTIONS, env=tasks | {"CBOW_GPU_MPI": "0"})


@pytest.mark.parametrize("variables", [{"PMIX_RANK": "0"}, {"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}], ids=str)
def test_incomplete_launcher_environment_trains_single_process(variables):
    run_cli("train", SAMPLE, *OPTIONS, env=variables)
    assert cbow_gpu.load("model").record.ranks == 1


def test_detect_launch_ignores_child_of_rank_and_accepts_wrapped_rank():
    child = f"[*{CLI_COMMAND}, 'train', SAMPLE, '--dim=16', '--epochs=1', '-o', f'child{{MPI.COMM_WORLD.rank}}']"
    run_mpi_program(f"from mpi4py import MPI; subprocess.run({child}, check=True)")
    assert [cbow_gpu.load(f"child{rank}").record.ranks for rank in (0, 1)] == [1, 1]
    run_cli("train", SAMPLE, *OPTIONS, prefix=[*build_mpiexec_command(2), "sh", "-c", '"$@"; exit $?', "sh"])
    assert cbow_gpu.load("model").record.ranks == 2


def test_caught_errors_do_not_abort_job():
    write_file("existing", ""), write_file("invalid", SAMPLE.read_bytes() + b"caf\xe9 au lait")
    stdout = run_mpi_program("""
for corpus, options in (SAMPLE, {"dim": 0}), (SAMPLE, {"output": "existing"}), ("invalid", {}):
    try:
        cbow_gpu.train(corpus, **options)
    except cbow_gpu.CbowError:
        print("caught", flush=True)
print("ranks:%d" % cbow_gpu.train(SAMPLE, dim=16, epochs=1).record.ranks)
""")
    assert (stdout.count("caught"), stdout.count("ranks:2")) == (6, 2)
