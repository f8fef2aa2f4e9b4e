"""From a checkpoint to an INT_N GGUF."""
