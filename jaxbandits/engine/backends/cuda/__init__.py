"""The backend that generates one CUDA kernel from the program of one run."""
