"""Text-only processing: word spacing, line wrapping, phrases and stop words."""
