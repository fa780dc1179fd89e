"""What every kernel needs: inline PTX, the compiler and its cache, and the CUDA driver."""
