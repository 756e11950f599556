"""Vectors: encoders, the codebook, and building and searching one shard."""
