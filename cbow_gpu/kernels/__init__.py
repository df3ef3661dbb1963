"""The fused step: the training step of `nn` for the logistic heads, in one kernel per device."""
