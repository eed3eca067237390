"""The search of the `pretrained` space, alone or together with networks trained from scratch.

`session` lists the stages. They evaluate at three fidelities: a probe of frozen features, a short
training, and the final training, which continues from the short one's weights.
"""
