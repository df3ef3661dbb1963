"""Corpus input: readers yield documents, a tokenizer splits them into tokens, and a vocabulary maps those to ids."""
