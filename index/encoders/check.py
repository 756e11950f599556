"""The sample on which a fast path must agree with sentence-transformers before it is trusted."""

from typing import Any

import numpy as np

_SENTENCES = [
    "The ferry was cancelled, so we spent another night on the island.",
    "what year did the first tram line open",
    "Shares fell 4.2% after the company cut its forecast for the third quarter.",
    "Honestly?! Worst. Headphones. EVER :(",
    "Fold the egg whites into the batter and bake until the top springs back.",
    "The enzyme binds its substrate only when the surrounding solution is slightly acidic.",
    "Thanks!",
    "A patient, funny film about two brothers who have nothing left to say to each other.",
    "Le marché ouvre à sept heures, même quand il pleut.",
    "今天的天气很好,我们去公园散步。",
    " See https://example.com/docs?page=2  or write to the help desk. ",
]
_WORDS = " ".join(_SENTENCES[:8] * 6).split()
# Lengths in each power of two reach every shape of batch, and the last is past most models' truncation.
CHECK_TEXTS = _SENTENCES + [" ".join(_WORDS[:words]) for words in (18, 36, 72, 144, 512)]


def reference_vectors(model: Any, prompt: str) -> np.ndarray:
    return np.asarray(
        model.encode(CHECK_TEXTS, prompt=prompt, batch_size=2, normalize_embeddings=True, show_progress_bar=False)
    )
