"""Runs a model end to end on a device, and turns whatever goes wrong into a named fault."""
