"""Keyed vectors: lookup, similarity search, comparison, file formats and plots."""
