"""The folder examples/fleet, and its toy provider."""

import runpy
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "examples" / "fleet"
Provider = runpy.run_path(str(FOLDER / "demo.py"))["Provider"]
