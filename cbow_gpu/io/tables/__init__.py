"""Tabular sources, in which each row is a document. `table.py` defines their common interface."""
