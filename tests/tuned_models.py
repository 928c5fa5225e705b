"""A tiny model, and others that stand for its later checkpoints."""

import numpy as np
import pandas as pd
import torch
from tiny_models import WIDTH, tiny_model
from word_models import texts


def tuned(amount, seed=1):
    model = tiny_model()
    torch.manual_seed(seed)
    with torch.no_grad():
        for weights in model.parameters():
            weights += amount * weights.std().nan_to_num() * torch.randn_like(weights)
    return model


def permuted():
    """The same function, with its features in another order: a frozen probe reads noise."""
    model, order = tiny_model(), np.random.default_rng(0).permutation(WIDTH)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            writes = weights.ndim == 1 or "o_proj" in name or "down_proj" in name
            weights.copy_(weights[order] if writes else weights[:, order])
    return model


def labelled(seed, n_rows=200):
    """Label 1 has a passage of three words."""
    rows = [
        f"{one} {'w7 ' * 3 if n % 2 else ''}w{n % 300}" for n, one in enumerate(texts(n_rows, seed))
    ]
    return pd.DataFrame({"text": rows, "label": [0, 1] * (n_rows // 2)})
