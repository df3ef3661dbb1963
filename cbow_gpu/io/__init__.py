"""File and archive I/O, text decoding, table readers and writers, and key conversion."""
