"""A witness is what a checkpoint does in transformers, kept in the GGUF so that any device can be held against it."""
