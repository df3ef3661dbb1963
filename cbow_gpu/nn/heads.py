"""The registry of head classes, keyed by the value of `--head`."""

from cbow_gpu.nn.head import Head
from cbow_gpu.nn.logistic import HierarchicalSoftmax, NegativeSampling
from cbow_gpu.nn.softmax import SampledSoftmax, Softmax

HEADS: dict[str, type[Head]] = {
    "negative-sampling": NegativeSampling,
    "hierarchical-softmax": HierarchicalSoftmax,
    "softmax": Softmax,
    "sampled-softmax": SampledSoftmax,
}
