"""Inference: MAP states, marginals and explanations. `pipeline` has the entry points."""
