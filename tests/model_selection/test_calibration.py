import numpy as np

from vidrift.model_selection.target_types import LABEL_SETS


def test_multi_label_thresholds_separate_separable_scores():
    y_true = np.array([[0], [0], [0], [0], [1]], float)
    logits = np.array([[-9.0], [-8], [-7], [-6], [-5]])
    calibration = LABEL_SETS.calibrate(logits, y_true)
    predicted = calibration.make_decisions(calibration.compute_outputs(logits))
    np.testing.assert_array_equal(predicted, y_true)
