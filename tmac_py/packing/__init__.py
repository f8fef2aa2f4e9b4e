"""Packs a checkpoint or a GGUF into the file that users get, and checks the result."""
