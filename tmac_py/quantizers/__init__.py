"""Turning float weights into quantized ones."""
