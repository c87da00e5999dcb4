"""The backend that batches a program over a tile of runs, and compiles it with XLA."""
