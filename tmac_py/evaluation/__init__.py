"""What quantization and the kernels cost in quality."""
