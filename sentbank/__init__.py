"""Sentence banks, retrieval and self-training on Ray. The public functions are in `sentbank.api`."""

import os

# Both libraries read these once, when first imported, and report to their makers otherwise.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
