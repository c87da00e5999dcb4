"""A GPU emulated on the host, for testing the CUDA backend without one."""
