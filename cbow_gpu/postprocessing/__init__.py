"""Post-processing of trained tables into word vectors: blending, spelling refinement and projection."""
