"""Fast word embeddings on CPU and CUDA: `train` a model or `load` one, and query `model.vectors`."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cbow_gpu.model import legacy_pickles
from cbow_gpu.runtime.errors import CbowError

if TYPE_CHECKING:
    from cbow_gpu.model.loading import load, restore
    from cbow_gpu.model.model import Model
    from cbow_gpu.model.vectors import Vectors
    from cbow_gpu.training.loop import Progress
    from cbow_gpu.training.train import train
    from cbow_gpu.vectors.comparison import compare

__all__ = ["CbowError", "Model", "Progress", "Vectors", "compare", "load", "restore", "train"]

# Imported on first use, so that `--help` does not import NumPy and a query does not import Numba.
_MODULES = {
    "Model": "model.model",
    "Progress": "training.loop",
    "Vectors": "model.vectors",
    "compare": "vectors.comparison",
    "load": "model.loading",
    "restore": "model.loading",
    "train": "training.train",
}

sys.modules.update(dict.fromkeys(legacy_pickles.REMOVED_MODULES, legacy_pickles))


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return import_module(f"{__name__}.sklearn")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
