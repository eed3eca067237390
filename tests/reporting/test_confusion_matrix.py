import base64
import io

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

from evocell.reporting.confusion_matrix import ConfusionMatrix


def test_class_f1_scores_match_scikit_learn():
    # Class "e" is only predicted, and class "f" never appears.
    label_pairs = np.random.default_rng(0).integers((4, 5), size=(200, 2))
    cells = np.column_stack(np.unique(label_pairs, axis=0, return_counts=True))
    expected = dict(zip("abcde", metrics.f1_score(*label_pairs.T, average=None), strict=True))
    class_scores = ConfusionMatrix(cells, "abcdef").compute_class_scores()
    assert {score.class_name: score.f1 for score in class_scores} == pytest.approx(expected)


def test_frequent_errors_exclude_diagonal_and_are_sorted_by_count():
    matrix = ConfusionMatrix([(0, 0, 9), (0, 1, 2), (2, 1, 5)], "abc")
    assert matrix.get_frequent_errors() == [("c", "b", 5), ("a", "b", 2)]


def test_heatmap_opacity_is_square_root_of_row_fraction():
    matrix = ConfusionMatrix([(0, 0, 3), (0, 1, 1), (1, 1, 7)], "ab")
    image = Image.open(io.BytesIO(base64.b64decode(matrix.encode_heatmap())))
    assert np.asarray(image.getchannel("A")).tolist() == [[220, 127], [0, 255]]
