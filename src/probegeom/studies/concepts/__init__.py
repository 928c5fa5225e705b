"""Concept geometry in a model's output space, under the causal inner product."""
