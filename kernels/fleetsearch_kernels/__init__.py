"""Matrix kernels for NVIDIA GPUs, written in numba.cuda. Importing this loads no CUDA."""
