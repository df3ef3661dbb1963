"""Prints tensorflow_step.json: one step of TensorFlow's own sampler, sampled softmax and Adagrad."""

import json

import numpy as np
import tensorflow.compat.v1 as tf

V, DIM, SAMPLES = 12, 3, 6
words = [[7, 2, 2, 9], [0, 4, 1, 3], [3, 11, 0, 0], [5, 1, 7, 2], [10, 0, 6, 3]]
targets = [1, 0, 8, 1, 3]

tf.disable_eager_execution()
rng = np.random.default_rng(0)
shapes = {"inputs": (V, DIM), "outputs": (V, DIM), "biases": (V,)}
tables = {name: tf.Variable(rng.uniform(-1, 1, shape).round(3), dtype=tf.float32) for name, shape in shapes.items()}
labels = tf.constant(targets, tf.int64)[:, None]
sampled = tf.random.log_uniform_candidate_sampler(labels, 1, SAMPLES, True, V, seed=1)
hidden = tf.reduce_mean(tf.nn.embedding_lookup(tables["inputs"], words), axis=1)
head = tables["outputs"], tables["biases"]
loss = tf.reduce_mean(tf.nn.sampled_softmax_loss(*head, labels, hidden, SAMPLES, V, sampled_values=sampled))
update = tf.train.AdagradOptimizer(1.0).minimize(loss)

with tf.Session() as graph:
    graph.run(tf.global_variables_initializer())
    before = graph.run(tables)
    (samples, _, expected), value, _ = graph.run([sampled, loss, update])
    after = graph.run(tables)

chance = np.log((samples[0] + 2) / (samples[0] + 1)) / np.log(V + 1)
step = {"tensorflow": tf.__version__, "words": words, "targets": targets, "samples": samples.tolist()}
step |= {"tries": round(np.log1p(-expected[0]) / np.log1p(-chance)), "loss": float(value)}
for moment, values in {"before": before, "after": after}.items():
    step[moment] = {name: table.reshape(V, -1).tolist() for name, table in values.items()}
print(json.dumps(step))
