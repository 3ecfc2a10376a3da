"""Data adapters: each converts one type of input to evidence, and results back."""
