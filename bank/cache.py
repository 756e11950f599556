"""This machine's cache of things that can be made or fetched again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """A folder under SENTBANK_CACHE, by default ~/.cache/sentbank."""
    root = os.environ.get("SENTBANK_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sentbank")
    folder = Path(root, name).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
