"""Sentences: storage and manifests, corpus readers, splitting, cleaning and deduplication."""
