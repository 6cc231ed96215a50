import numpy as np

from vidrift.model_selection.calibration import Calibration


def test_multi_label_thresholds_separate_separable_scores():
    y_true = np.array([[0], [0], [0], [0], [1]], float)
    logits = np.array([[-9.0], [-8], [-7], [-6], [-5]])
    calibration = Calibration.fit(logits, y_true, multi_label=True)
    predicted = calibration.select_labels(calibration.predict_proba(logits))
    np.testing.assert_array_equal(predicted, y_true)
