"""Reading quantized and float checkpoints, and writing GPTQ ones."""
