"""The option schema, the recipes that supply defaults, validation, and the resolution of a run's settings."""
