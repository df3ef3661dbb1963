"""The sample texts, installed as `cbow_gpu.text`."""
