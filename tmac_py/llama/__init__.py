"""Fetching, patching, building and running llama.cpp."""
