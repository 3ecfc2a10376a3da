"""Grounding: compiles a program and its evidence into an array-based ground network."""

from mlnqa.ground.network import Grounder, GroundNetwork, add_constants, count_groundings

__all__ = ["GroundNetwork", "Grounder", "add_constants", "count_groundings"]
