"""Queries: task embeddings, fan-out to shards, merging and refining."""
