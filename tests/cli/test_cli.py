"""End-to-end tests of the command-line interface."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.cli.output import format_command_line

from helpers import CLI_COMMAND, LIGHTHOUSE, SAMPLE, assert_close, parse_json_lines, posix_only, run_cli, write_file


def list_imports(*arguments):
    """Return the top-level modules that `cbow-gpu` imports when run with `arguments`."""
    import_log = run_cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return set(re.findall(r"\| +(\w+)$", import_log, re.MULTILINE))


def test_commands_import_dependencies_lazily(model_path):
    assert not list_imports("train", "--help") & {"numpy", "numba", "cupy"}
    assert list_imports("similar", model_path, "dog") & {"numpy", "numba", "scipy", "cupy", "pyarrow"} == {"numpy"}
    assert not list_imports("train", "--epochs", 1) & {"mpi4py", "duckdb", "pyarrow"}


def test_train_help_groups_options_with_common_options_first():
    headings = re.findall(r"^(\w[\w ]*):$", run_cli("train", "--help").stdout, re.MULTILINE)
    assert headings[:6] == ["Arguments", "Common options", "Text", "Model", "Learning", "Running"]


def test_train_on_sample_prints_neighbours_without_overwriting_a_model():
    write_file("sample.cbow", "existing content")
    process = run_cli("train")
    assert re.search(r"^monday: +\w+day, \w+day, \w+day", process.stdout, re.MULTILINE)
    assert (
        "cbow-gpu similar sample-2.cbow dog" in process.stderr and Path("sample.cbow").read_text() == "existing content"
    )


def test_next_word_recipe_prints_losses_and_predicts():
    process = run_cli("train", "--recipe", "next-word")
    assert re.match(r"epoch 0  loss=\d\.\d{5}\nepoch 1  ", process.stdout) and "ln(V) = 5.15" in process.stderr
    assert run_cli("predict", "lighthouse.cbow", "Every evening the").stdout.startswith("keeper")
    assert run_cli("predict", "lighthouse.cbow", "the fishing boats", "--continue", 2).stdout.endswith("come home\n")
    results = parse_json_lines(run_cli("evaluate", "lighthouse.cbow", "--perplexity", LIGHTHOUSE, "--json"))
    assert 1 < results[0]["score"] < 2


def test_train_reads_stdin_and_prints_json_in_ascii_locale():
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = "train", "-", "--json", "--epochs", 2, "--dim", 16, "--recipe", "word2vec", "--sample", 0
    *epochs, summary = parse_json_lines(run_cli(*arguments, stdin="café thé eau\n" * 9, env=ascii_locale))
    assert [(event["event"], event["epoch"]) for event in epochs] == [("epoch", 0), ("epoch", 1)]
    expected = {"event": "done", "device": "cpu", "engine": "fused", "vocabulary": 3, "tokens": 27}
    assert summary.items() >= expected.items()
    assert summary["words_per_second"] == pytest.approx(54 / summary["train_seconds"])
    assert "thé" in run_cli("similar", summary["model"], "café", env=ascii_locale).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_train_shows_progress_bar_on_tty():
    master_fd, terminal_fd = os.openpty()
    command = [*CLI_COMMAND, "train", SAMPLE, "--dim", "16", "--epochs", "2"]
    subprocess.run(command, stderr=terminal_fd, stdout=subprocess.PIPE, check=True, env=os.environ | {"TERM": "xterm"})
    assert re.search(r"100%.*loss.*words/s", os.read(master_fd, 1 << 16).decode())


def test_queries_print_markup_literally_and_escape_control_codes():
    write_file("v.txt", "[red] 1.0 0.0\n$x$ 0.9 0.1\n\x1b[2J 0.0 1.0\nb 0.5 0.5\n")
    assert run_cli("similar", "v.txt", "$x$").stdout.split()[::2] == ["[red]", "b", "\\x1b[2J"]
    assert run_cli("analogy", "v.txt", "[red]", "$x$", "b").stdout.startswith("\\x1b[2J")
    process = run_cli("similar", "v.txt", "-n", 1, stdin="nothing\n$x$\n", expect_success=False)
    assert process.stdout.split()[:2] == ["$x$:", "[red]"] and "'nothing' is not in the vocabulary" in process.stderr


def test_similar_escapes_bidirectional_override():
    write_file("v.txt", "a 1.0 0.0\n\u202eb 0.9 0.1\n")
    assert run_cli("similar", "v.txt", "a").stdout.startswith("\\u202eb")


def test_export_selects_table_and_normalizes(model_path):
    run_cli("export", model_path, "out.parquet", "--vectors", "output", "--normalize")
    outputs = cbow_gpu.load(model_path).weights["outputs"]
    assert_close(cbow_gpu.load("out.parquet").vectors.vectors, outputs / np.linalg.norm(outputs, axis=1)[:, None], 1e-6)


def test_export_writes_to_stdout_and_train_rejects_it(model_path):
    assert run_cli("export", model_path, "-").stdout.startswith(f"{len(cbow_gpu.load(model_path).vectors)} 16\n")
    assert "standard output" in run_cli("train", SAMPLE, "-o", "-", expect_success=False).stderr
    assert not list(Path().iterdir())


@posix_only
def test_commands_report_symlink_loop_and_closed_stdin(model_path):
    Path("loop").symlink_to("loop")
    for arguments in (
        ("train", "loop"),
        ("train", SAMPLE, "-o", "loop"),
        ("export", model_path, "loop"),
        ("info", "loop"),
    ):
        assert "link" in run_cli(*arguments, expect_success=False).stderr
    for arguments in ("train", "-"), ("similar", model_path):
        assert "is closed" in run_cli(*arguments, prefix=("sh", "-c", '"$@" <&-', "sh"), expect_success=False).stderr


def test_format_command_line_uses_windows_quoting(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert format_command_line("train", "C:\\My Texts\\a.txt") == 'train "C:\\My Texts\\a.txt"'


def test_export_plot_and_info_produce_expected_output(model_path):
    run_cli("export", model_path, "out.txt")
    assert cbow_gpu.load("out.txt").vectors.index_to_key == cbow_gpu.load(model_path).vectors.index_to_key
    assert "--force" in run_cli("export", model_path, "out.txt", expect_success=False).stderr
    run_cli("plot", model_path)
    assert Path("sample-loss.png").read_bytes().startswith(b"\x89PNG")
    assert re.search(
        r"format version +3\n.*tokens +1467\n.*losses: .*--dim +16", run_cli("info", model_path).stdout, re.DOTALL
    )


@pytest.mark.parametrize(
    "arguments", [("train", "missing.txt"), ("train", SAMPLE, "--dim", 0), ("similar", SAMPLE, "dog")], ids=str
)
def test_main_prints_expected_error_on_one_line(arguments):
    process = run_cli(*arguments, expect_success=False)
    assert not process.stdout and re.fullmatch(r"Error: .*\.\n", process.stderr)


def test_train_rejects_model_file_as_corpus(model_path):
    assert "is a model" in run_cli("train", SAMPLE, model_path, expect_success=False).stderr


def test_version_option_prints_version_number():
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", run_cli("--version").stdout)


def test_predict_gives_same_result_for_arguments_and_stdin(model_path):
    text = "the _ sleeps"
    quoted = run_cli("predict", model_path, text, "--json")
    unquoted = run_cli("predict", model_path, *text.split(), "--json")
    assert quoted.stdout == unquoted.stdout == run_cli("predict", model_path, "--json", stdin=text).stdout
