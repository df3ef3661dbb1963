"""Negative sentinel values that occur among the word ids of a stream."""

BREAK = -1  # a boundary that no window crosses
NEWLINE = -2  # a line end, before --boundary is applied to convert it to a BREAK or drop it
RARE = -3  # an out-of-vocabulary word, kept until phrases have been joined
