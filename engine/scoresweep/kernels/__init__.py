"""Compiled loops: partition, sort, sweep. Arrays and scalars in, arrays out."""
