"""Readers for other tools' vector files. Each returns keys and a float32 matrix, of at most `limit` rows."""
