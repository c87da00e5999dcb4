"""The compilers that turn the program of one run into machine code for a tile of runs."""
