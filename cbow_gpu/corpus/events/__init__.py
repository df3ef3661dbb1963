"""Item-only processing: grouping events into histories, sorting them by time, and converting baskets to sets."""
