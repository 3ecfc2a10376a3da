"""Inference over partitions, where hard rules make a predicate an equivalence relation."""
