"""The state of a run between two steps. Together with the weights, it forms a checkpoint."""

from dataclasses import dataclass, field

from cbow_gpu.corpus.subwords import SubwordIndex
from cbow_gpu.corpus.vocabulary import Vocabulary
from cbow_gpu.model.record import EpochProgress, Record
from cbow_gpu.model.schema import ModelContents
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.settings.schema import Settings
from cbow_gpu.training.warm_start import WarmStart


@dataclass
class RunState:
    settings: Settings
    vocabulary: Vocabulary
    subwords: SubwordIndex | None
    record: Record
    warm_start: WarmStart | None = None
    epoch_progress: EpochProgress = field(default_factory=EpochProgress)

    @property
    def epoch(self) -> int:
        """The zero-based index of the current epoch."""
        return len(self.record.losses)

    @property
    def is_finished(self) -> bool:
        return self.epoch >= self.settings.epochs

    def build_checkpoint(self, weights: Weights) -> ModelContents:
        return ModelContents(self.vocabulary, weights, self.settings, self.record, self.epoch_progress, self.subwords)
