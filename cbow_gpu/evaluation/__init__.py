"""Scoring a model: metrics, baselines, and readers of test sets."""
