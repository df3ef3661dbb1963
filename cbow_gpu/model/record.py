"""Metadata about a model's training run."""

from dataclasses import dataclass, field

from cbow_gpu.settings.schema import Origin


@dataclass
class Record:
    tokens: int = 0  # the corpus's token count, including out-of-vocabulary tokens
    fingerprint: str = ""  # of the encoded corpus
    origin: str = ""  # the fingerprint of the `start_from` vectors, if any
    setting_origins: dict[str, Origin] = field(default_factory=dict)  # the source of each setting's value
    device: str = ""
    engine: str = ""
    ranks: int = 1
    train_seconds: float = 0.0
    losses: list[float] = field(default_factory=list)  # the mean per example, for each finished epoch
    validation_losses: list[float] = field(default_factory=list)
    vectors_edited: bool | None = False  # after training. None if the file's format version did not record it


@dataclass
class EpochProgress:
    """Totals over the completed blocks of the current epoch. They are non-zero only during a run or in a checkpoint."""

    block_count: int = 0
    loss_sum: float = 0.0
    example_count: int = 0
