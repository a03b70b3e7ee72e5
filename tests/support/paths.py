"""Locations in the checkout and in the test environment."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples"
RELEASED_DOCS = ROOT / "tests" / "released" / "docs"
SCRIPTS = Path(sys.executable).parent
UPEND = SCRIPTS / "upend"
