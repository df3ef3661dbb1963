"""Context functions, which reduce a window's `vectors` (B, C, D) to hidden vectors (B, H).

`present` (B, C) masks the occupied slots. Each function returns its result and its backward pass, which maps
d_hidden (B, H) to d_vectors (B, C, D) and the gradients of the function's own weights. If `exact` is false, each word
receives the undivided gradient of the mean, as in word2vec.
"""

from collections.abc import Callable

from cbow_gpu.nn.gradient import Gradient, Weights
from cbow_gpu.runtime.backend import Array

Backward = Callable[[Array], tuple[Array, list[Gradient]]]


def compute_mean_context(weights: Weights, vectors: Array, present: Array, exact: bool) -> tuple[Array, Backward]:
    """Return h = the mean of the `vectors` v_c that are `present`, and its backward pass.

    If `exact` is false, each word receives the undivided gradient. `weights` is unused.
    """
    mask = present.astype(vectors.dtype)
    coefficients = mask / mask.sum(axis=1, keepdims=True)

    def backward(d_hidden: Array) -> tuple[Array, list[Gradient]]:
        return (coefficients if exact else mask)[:, :, None] * d_hidden[:, None, :], []

    return (coefficients[:, None, :] @ vectors)[:, 0], backward


def compute_positional_context(weights: Weights, vectors: Array, present: Array, exact: bool) -> tuple[Array, Backward]:
    """Return h = the mean of (1 + p_c) * v_c over the `vectors` v_c that are `present`, and its backward pass.

    p (C, P) is `weights["positions"]`, which weights the first P dimensions (Mikolov et al. 2018).
    If `exact` is false, the gradient is not divided by the number of context words.
    """
    factors = 1 + weights["positions"]
    dim_count = factors.shape[1]
    weighted = vectors.copy()
    weighted[:, :, :dim_count] *= factors
    hidden, mean_backward = compute_mean_context(weights, weighted, present, exact)

    def backward(d_hidden: Array) -> tuple[Array, list[Gradient]]:
        d_vectors, _ = mean_backward(d_hidden)
        d_positions = (d_vectors[:, :, :dim_count] * vectors[:, :, :dim_count]).sum(axis=0)
        d_vectors[:, :, :dim_count] *= factors
        return d_vectors, [Gradient("positions", None, d_positions)]

    return hidden, backward


def compute_concat_context(weights: Weights, vectors: Array, present: Array, exact: bool) -> tuple[Array, Backward]:
    """Return h = [v_1, ..., v_C], with zeros for the `vectors` that are not `present`, and its backward pass.

    `weights` and `exact` are unused; all context functions share one signature.
    """
    mask = present[:, :, None]
    return (vectors * mask).reshape(len(vectors), -1), lambda d_hidden: (d_hidden.reshape(vectors.shape) * mask, [])


CONTEXTS = {"mean": compute_mean_context, "positional": compute_positional_context, "concat": compute_concat_context}
