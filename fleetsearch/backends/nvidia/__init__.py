"""The backends that drive an NVIDIA GPU through CUDA, and its sensors through NVML."""
