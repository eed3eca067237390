"""Strategies that select candidates with a surrogate model of the validation score."""
