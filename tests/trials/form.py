"""Each trial has a quick form, and a long one that CRONLEASE_SOAK=1 selects."""

import os

LONG = os.environ.get("CRONLEASE_SOAK") == "1"
