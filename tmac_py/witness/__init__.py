"""A witness records what a checkpoint does in transformers. It is kept in the GGUF, to compare any device with."""
