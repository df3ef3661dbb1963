"""Fakes of the GPU stack. They test correctness, but neither performance nor data races."""
