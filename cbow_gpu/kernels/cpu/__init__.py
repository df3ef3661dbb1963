"""The fused step on the CPU, in Numba. Start at `step.py`."""
