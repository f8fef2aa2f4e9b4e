"""The family that multiplies unpacked codes by int8 activations. Its schedules are called `direct`."""
