"""Metrics, baselines and cross-validation for threads."""
