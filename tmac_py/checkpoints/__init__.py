"""Reading GPTQ and float checkpoints."""
