"""Records and arithmetic. Nothing here imports Ray or CUDA."""
