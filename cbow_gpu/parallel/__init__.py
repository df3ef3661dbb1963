"""Concurrent training of one model by threads, warps and MPI ranks, and the correction of their stale updates."""
