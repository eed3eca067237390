"""Executors that run jobs in the calling process, in local worker processes or on Ray."""
