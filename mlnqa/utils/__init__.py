"""Infrastructure that knows nothing of Markov logic."""
