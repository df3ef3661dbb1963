"""The trained model: its public API, its file format and its pickle format."""
