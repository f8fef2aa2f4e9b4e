"""Fetches llama.cpp, applies the overlay to it and compiles it."""
