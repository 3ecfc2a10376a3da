"""The evidence of the `paper` rules."""
