import sys
from pathlib import Path

# The tests run short, seeded versions of the simulations behind the documented figures.
sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks" / "simulations"))
