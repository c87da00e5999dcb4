"""Adding the run axis to the program of one run."""
