"""Support for the syntax of Alchemy, Tuffy and pracmln."""

from mlnqa.logic.dialects.registry import DIALECTS, SOFT_EVIDENCE

__all__ = ["DIALECTS", "SOFT_EVIDENCE"]
