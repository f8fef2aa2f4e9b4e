"""What a MODEL argument names: a GGUF, a checkpoint or a preset, on disk, on the hub or in Ollama's store."""
