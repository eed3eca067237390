"""The steps that `search` and `train` share.

In order: `prepare_data` reads and splits the images; `prepare_training` chooses the metric and the
recipe, and runs any teacher; `train_model` runs one `TrainingJob`; `finalize_model` exports and
tests the result. `train_session` runs them once, and `nas.session` runs them for many networks.
"""
