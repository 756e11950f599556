"""Teachers: naming and choosing their members, reading texts with them, and blending what they say."""
