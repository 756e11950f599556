"""Text to unit vectors. Nothing here needs FAISS or Ray.

`prepare` turns a model into an encoder folder, once; `load` opens such a folder on whatever hardware is at hand.
"""
