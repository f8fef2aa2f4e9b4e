"""Long batches, on weights that are made int8 a panel at a time. kernels/runtime/panels/contracts.h has each part."""
