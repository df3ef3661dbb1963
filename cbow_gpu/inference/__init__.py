"""Using trained weights on a backend: predicting, recommending, and embedding texts."""
