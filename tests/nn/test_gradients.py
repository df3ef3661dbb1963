"""Tests of every backward pass against finite differences, in float64."""

import json

import numpy as np
import pytest

from cbow_gpu.nn.network import Network
from cbow_gpu.nn.optimizers import OPTIMIZERS
from cbow_gpu.nn.windows import Batch
from cbow_gpu.runtime.backend import CPU
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.settings.schema import Settings

from helpers import CONTEXTS, DATA_DIRECTORY, HEADS, assert_close

COUNTS = np.array([40, 22, 13, 9, 6, 4, 3])
NGRAMS = Ragged(np.array([0, 2, 2, 5, 6, 8, 9, 11]), np.array([0, 3, 1, 1, 4, 2, 0, 4, 3, 2, 1], np.int32))
# With a repeated word, a target in its own context, and truncated windows.
BATCH = Batch(
    words=np.array([[5, 2, 2, 6], [0, 4, 1, 3], [3, 6, 0, 0]]),
    present=np.array([[1, 1, 1, 1], [0, 1, 1, 1], [1, 1, 0, 0]], bool),
    targets=np.array([4, 1, 4], np.int32),
    counters=np.array([11, 12, 13], np.uint64),
)


def create_network(**options):
    settings = Settings(**{"dim": 3, "window": 2, "negatives": 4, "position_dims": 2, "gradient": "exact"} | options)
    network, rng = Network(CPU, settings, COUNTS, NGRAMS if settings.subwords else None), np.random.default_rng(0)
    return network, {name: rng.normal(0, 0.7, table.shape) for name, table in network.tables.items()}


def compute_finite_differences(network, weights, name):
    derivatives = np.zeros_like(weights[name])
    for index in np.ndindex(derivatives.shape):
        for step in (1e-6, -1e-6):
            perturbed = weights[name].copy()
            perturbed[index] += step
            derivatives[index] += network.compute_gradients(weights | {name: perturbed}, BATCH)[0] / (2 * step)
    return derivatives if network.head.sums_gradients else derivatives / len(BATCH.targets)


@pytest.mark.parametrize("subwords", [False, True])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("context", CONTEXTS)
def test_optimizer_step_matches_finite_differences(context, head, optimizer, subwords):
    network, weights = create_network(context=context, head=head, subwords=subwords)
    update_rule = OPTIMIZERS[optimizer](CPU)
    updated = {name: table.copy() for name, table in weights.items()} | update_rule.initialize_state(weights)
    for gradient in network.compute_gradients(weights, BATCH)[1]:
        update_rule.apply_gradient(updated, gradient, 0.5, np.ones(len(weights[gradient.table])))
    for name in weights:
        derivatives = compute_finite_differences(network, weights, name)
        expected = derivatives if optimizer == "sgd" else derivatives / np.sqrt(0.1 + derivatives**2)
        assert_close((weights[name] - updated[name]) / 0.5, expected, 1e-6)


@pytest.mark.parametrize("head", HEADS)
def test_network_supports_separate_target_vocabulary(head):
    settings = Settings(dim=3, window=2, negatives=2, head=head, gradient="exact")
    network = Network(CPU, settings, COUNTS, target_counts=np.array([9, 7, 4, 2, 1]))
    generator = np.random.default_rng(0)
    weights = {name: generator.normal(0, 0.7, table.shape) for name, table in network.tables.items()}
    assert len(weights["inputs"]) == 7 and network.initialize_weights()["outputs"].shape == weights["outputs"].shape
    assert_close(np.exp(network.compute_log_probabilities(weights, BATCH)) @ np.ones(5), np.ones(3), 1e-12)

    updated = {name: table.copy() for name, table in weights.items()}
    for gradient in network.compute_gradients(weights, BATCH)[1]:
        OPTIMIZERS["sgd"](CPU).apply_gradient(updated, gradient, 1, np.ones(len(weights[gradient.table])))
    for name in weights:
        assert_close(weights[name] - updated[name], compute_finite_differences(network, weights, name), 1e-6)


def test_sum_duplicate_rows_handles_hash_collisions():
    generator = np.random.default_rng(0)
    rows, values = 1024 * generator.integers(50, size=200), generator.standard_normal((200, 3))
    distinct, sums = CPU.sum_duplicate_rows(rows, values)
    assert sorted(distinct) == sorted(set(rows))
    assert_close(sums, [values[rows == row].sum(axis=0) for row in distinct], 1e-12)


def test_undivided_gradient_equals_exact_gradient_times_context_size():
    def compute_input_gradient(gradient):
        network, weights = create_network(gradient=gradient)
        return network.compute_gradients(weights, BATCH)[1][-1].values

    assert_close(
        compute_input_gradient("undivided"), compute_input_gradient("exact") * np.repeat([4, 3, 2], 4)[:, None], 1e-12
    )


@pytest.mark.parametrize("head", ["softmax", "hierarchical-softmax"])
def test_log_probabilities_match_loss(head):
    network, weights = create_network(head=head, sample=0)
    log_p = network.compute_log_probabilities(weights, BATCH)
    assert_close(-log_p[np.arange(3), BATCH.targets].sum(), network.compute_gradients(weights, BATCH)[0], 1e-12)


def test_score_sequentially_matches_per_example_sgd():
    network, weights = create_network(head="softmax", context="concat")
    loss, gradient = network.head.score_sequentially(
        weights, network.compute_hidden(weights, BATCH), BATCH.targets, 0.3
    )
    theta, losses = weights["outputs"].T.copy(), []
    for x, target in zip(network.compute_hidden(weights, BATCH), BATCH.targets, strict=True):
        p = np.exp(x @ theta) / np.exp(x @ theta).sum()
        losses.append(-np.log(p[target]))
        theta -= 0.3 * np.outer(x, p - np.eye(len(p))[target])
    assert_close(loss, sum(losses), 1e-12)
    assert_close(weights["outputs"] - 0.3 * gradient.values, theta.T, 1e-12)


def test_sampled_softmax_step_matches_tensorflow(backend):
    step, xp = json.loads((DATA_DIRECTORY / "tensorflow_step.json").read_text()), backend.xp
    words, targets, samples = (np.array(step[name], np.int32) for name in ("words", "targets", "samples"))
    assert set(targets) & set(samples) and len(set(targets)) < len(targets) and step["tries"] > len(samples)
    weights = {name: np.array(table, np.float32) for name, table in step["before"].items()}
    word_count, dim = weights["inputs"].shape
    settings = Settings(dim=dim, window=2, head="sampled-softmax", negatives=len(samples), gradient="exact")
    network, adagrad = Network(backend, settings, np.ones(word_count, int)), OPTIMIZERS["adagrad"](backend)
    network.head.draw_samples = lambda counter: (samples, step["tries"])
    weights = {name: xp.asarray(table) for name, table in (weights | adagrad.initialize_state(weights)).items()}

    batch = Batch(*map(xp.asarray, (words, words >= 0, targets, np.zeros(len(words), np.uint64))))
    loss, gradients = network.compute_gradients(weights, batch)
    for gradient in gradients:
        adagrad.apply_gradient(weights, gradient, 1.0, xp.ones(word_count, np.float32))
    assert_close(float(loss) / len(words), step["loss"], 1e-6)
    for name, table in step["after"].items():
        assert_close(backend.to_host(weights[name]), table, 1e-6)


@pytest.mark.parametrize("head", ["negative-sampling", "hierarchical-softmax"])
def test_log_probabilities_upload_constants_only_on_first_call(gpu, monkeypatch, head):
    cpu_network, weights = create_network(head=head, sample=0.05)
    network, batch = Network(gpu, cpu_network.settings, COUNTS), Batch(*map(gpu.to_device, BATCH))
    device_weights = {name: gpu.to_device(table) for name, table in weights.items()}
    network.compute_log_probabilities(device_weights, batch)
    with monkeypatch.context() as patch:
        for owner, name in (type(gpu), "to_device"), (gpu.xp, "asarray"):
            patch.setattr(owner, name, lambda *_: pytest.fail("an array was uploaded again"))
        result = network.compute_log_probabilities(device_weights, batch)
    assert_close(gpu.to_host(result), cpu_network.compute_log_probabilities(weights, BATCH), 1e-12)
