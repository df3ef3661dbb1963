"""A single parallel pass over the documents that interns and counts their tokens."""
