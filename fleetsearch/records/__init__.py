"""What is asked for, stored and returned. Nothing here imports Ray or CUDA."""
