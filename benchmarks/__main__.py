"""The package's benchmark, with `--suite` for the project's own rows."""

import sys

from torch_fastlinalg.bench.__main__ import main

from .suites import SUITES

sys.exit(main(SUITES))
