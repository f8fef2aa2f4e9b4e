"""From INT_N to the types of stock llama.cpp, keeping the codes."""
