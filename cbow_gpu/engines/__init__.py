"""The engines that train on the blocks of a schedule: the array engine, and the fused CPU and CUDA engines."""
