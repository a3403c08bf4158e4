"""Other libraries' objects, recognised without importing those libraries."""

import sys


def is_instance(data: object, module: str, name: str) -> bool:
    """Whether `data` is of that class. A library that was never imported cannot have made it."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))
