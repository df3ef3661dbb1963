"""The model's mathematics, independent of the backend: windows, embedding, contexts, heads and optimisers."""
