"""One file per command: `NAME.py` defines `NAME` with `@command`, and is found by its name."""
