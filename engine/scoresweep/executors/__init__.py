"""Where ranges of rows are swept. Every executor feeds the same kernels."""
