"""Observed predicates written in Python."""
