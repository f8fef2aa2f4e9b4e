"""Converts a checkpoint or a float GGUF to the metadata and the tensors of a packed GGUF."""
