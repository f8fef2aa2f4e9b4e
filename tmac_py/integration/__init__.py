"""The kernels in other people's programs: a plug-in for their llama.cpp, and a library for their apps."""
