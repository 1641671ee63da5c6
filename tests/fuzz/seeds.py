"""This module sets how many seeds the slow tests try. A recipe takes about a second."""

import os

MANY = int(os.environ.get("FUZZ_SEEDS", "60"))
