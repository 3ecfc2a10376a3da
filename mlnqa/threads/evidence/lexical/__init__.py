"""Lexical classifiers of replies and reply pairs: the evidence of the `default` rules."""
