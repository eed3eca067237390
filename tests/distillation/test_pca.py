import numpy as np
import pytest

from evocell.distillation.pca import HalfWhitenedPCA


def test_projection_drops_null_components_and_half_whitens_the_rest():
    noise = np.random.default_rng(0).standard_normal((4000, 3), np.float32)
    outputs = 5 + noise * np.float32([1, 0, 4])
    projected = HalfWhitenedPCA(outputs, max_component_count=3).transform(outputs)
    # Standard deviations of 4 and 1 become variances in that ratio, with a mean of 1.
    assert projected.var(axis=0) == pytest.approx([1.6, 0.4], rel=0.05)
