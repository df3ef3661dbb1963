"""Device name parsing. This module does not import NumPy, so that options can be validated without it."""

import re

from cbow_gpu.runtime.errors import OptionError


def parse_device(device: str) -> tuple[str, int | None]:
    """Return the type of `device`, which is `auto`, `cpu` or `cuda`, and the index N of `cuda:N` or None."""
    if not (isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device)):
        raise OptionError(f"--device must be auto, cpu, cuda or cuda:N, got {device!r}.")
    device_type, _, index = device.partition(":")
    return device_type, int(index) if index else None
