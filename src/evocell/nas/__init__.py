"""Neural architecture search on images: planning, trials, promotion and final training.

`lifecycle` is the entry point, `resume` decides where a run continues, and `session` runs its
stages.
"""
