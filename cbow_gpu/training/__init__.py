"""Orchestration of a training run: `train`, the training loop, checkpoints and warm starts."""
