"""Checkpoints as torch modules."""
