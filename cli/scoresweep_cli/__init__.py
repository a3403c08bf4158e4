"""The command line. Its modules import polars and numba only once a command has work to do."""
