"""Requests to a language model at an OpenAI-compatible endpoint, and predicates built on them."""
