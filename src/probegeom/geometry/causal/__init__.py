"""The causal inner product on a language model's output matrix."""
