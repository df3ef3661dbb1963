"""The fused step for CUDA: its source, and the code that compiles and launches it."""
