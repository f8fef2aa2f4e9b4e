"""Finds each core type's fastest correct schedules, and the cores to run on."""
