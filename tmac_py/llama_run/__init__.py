"""Runs llama.cpp's programs on a device."""
