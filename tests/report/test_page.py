from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit, softmax
from sklearn.metrics import confusion_matrix

from tests.report.helpers import (
    UNUSUAL_NAMES,
    ParsedPage,
    make_evaluation,
    read_csv,
    write_test_report,
)
from vidrift.errors import VidriftError
from vidrift.report.figures import create_figure, save_figure
from vidrift.report.misclassifications import (
    compute_confusions,
    find_misclassifications,
    summarize_classes,
)


def get_label_matrix(evaluation):
    return evaluation.target_type.encode_clips(evaluation.clips, evaluation.classes)


def test_the_confusion_matrix_equals_scikit_learns():
    evaluation = make_evaluation(7)
    result = evaluation.best
    expected = confusion_matrix(get_label_matrix(evaluation).argmax(1), result.logits.argmax(1))
    entries, actual = compute_confusions(evaluation, result), np.zeros((7, 7))
    for entry in entries:
        actual[entry.label, entry.predicted] = entry.prediction_count
        assert entry.fraction == entry.prediction_count / 12
    np.testing.assert_array_equal(actual, expected)
    rows = summarize_classes(evaluation, result, entries)
    assert [row.score for row in rows] == sorted(expected.diagonal() / 12)
    np.fill_diagonal(expected, 0)
    for row in rows:
        assert (
            row.top_confusion.prediction_count == expected[evaluation.classes.index(row.name)].max()
        )


def test_misclassifications_are_sorted_by_descending_probability():
    evaluation = make_evaluation(7)
    probabilities = softmax(evaluation.best.logits, 1)
    error_rows = np.flatnonzero(probabilities.argmax(1) != get_label_matrix(evaluation).argmax(1))
    expected = error_rows[np.argsort(-probabilities.max(1)[error_rows])][:12]
    actual = find_misclassifications(evaluation, evaluation.best)
    assert [m.clip for m in actual] == [evaluation.clips[row] for row in expected]
    assert [m.class_name for m in actual] == [
        evaluation.classes[k] for k in probabilities[expected].argmax(1)
    ]
    assert [m.probability for m in actual] == pytest.approx(probabilities[expected].max(1))


def test_a_consistent_error_ranks_above_an_error_in_one_split():
    evaluation = replace(make_evaluation(), tested=np.array([0, 2] * 3))
    logits = np.array([[0, 9], [0, 2], [9, 0], [0, 2], [9, 0], [0, 2]], float)
    evaluation.best.probabilities, evaluation.best.predicted = softmax(logits, 1), logits > 0
    actual = find_misclassifications(evaluation, evaluation.best)
    clips = evaluation.clips
    assert [(m.clip, m.error_count, m.test_count) for m in actual] == [
        (clips[2], 3, 3),
        (clips[0], 1, 3),
    ]


def test_multi_label_errors_include_false_positives_and_false_negatives():
    evaluation = make_evaluation(7, multi_label=True)
    actual = find_misclassifications(evaluation, evaluation.best)
    assert [m.is_false_negative for m in actual] == [False] * 6 + [True] * 6
    for error in actual:
        row, column = evaluation.clips.index(error.clip), evaluation.classes.index(error.class_name)
        assert error.probability == pytest.approx(expit(evaluation.best.logits[row, column]))
        assert (
            (error.class_name in error.clip.labels)
            == error.is_false_negative
            == (error.probability < 0.5)
        )


def test_the_page_contains_the_scores_the_split_and_the_notes(tmp_path):
    evaluation = make_evaluation()
    page = ParsedPage(write_test_report(tmp_path, evaluation).read_text(encoding="utf-8"))
    intervals = {f"{100 * r.low:.1f} to {100 * r.high:.1f}" for r in evaluation.results}
    assert {*intervals, "Split: 5 folds.", "A note.", "50.0%"} <= set(page.texts)
    assert [file.name for file in tmp_path.iterdir()] == ["report.html"]


def test_a_perfect_head_an_untested_class_and_an_undecodable_name_are_reported(tmp_path):
    evaluation = make_evaluation(3)
    evaluation.best.predicted, evaluation.best.per_class = (
        get_label_matrix(evaluation) > 0,
        [1.0, 1.0, None],
    )
    page = ParsedPage(
        write_test_report(tmp_path, evaluation, name="caf\udce9").read_text(encoding="utf-8")
    )
    assert "no errors" in page.text
    assert "not tested" in page.texts


def test_the_cdn_protocol_writes_units_by_backbone_and_a_plot_for_each(tmp_path):
    heads = [f"{net}: cdn units={units}" for net in ("resnet50", "vgg16") for units in (600, 1200)]
    evaluation = make_evaluation(heads=heads)
    for index, result in enumerate(evaluation.results):
        result.settings = {"units": (600, 1200)[index % 2]}
        result.mean, result.best_mean_test_accuracy = 0.7 + index / 100, 0.8 + index / 100
        result.test_accuracy_by_epoch = np.array([0.5, result.best_mean_test_accuracy, result.mean])
    write_test_report(tmp_path, evaluation, protocol="cdn")
    header, *rows = read_csv(tmp_path / "cdn_table.csv")
    assert header[2:4] == ["resnet50: best mean test accuracy", "resnet50: last epoch's accuracy"]
    assert rows == [
        ["cdn", "600", "80.0", "70.0", "82.0", "72.0"],
        ["cdn", "1200", "81.0", "71.0", "83.0", "73.0"],
    ]
    for backbone in ("resnet50", "vgg16"):
        with Image.open(tmp_path / f"accuracy_by_epoch-{backbone}.png") as plot:
            assert plot.format == "PNG"


def test_a_plot_does_not_parse_names_as_markup(tmp_path):
    figure = create_figure(5, 3)
    figure.subplots().barh(UNUSUAL_NAMES, range(len(UNUSUAL_NAMES)))
    save_figure(figure, tmp_path / "plot.svg")
    assert set(UNUSUAL_NAMES) <= set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    with pytest.raises(VidriftError, match=r"must end in \.png"):
        save_figure(figure, tmp_path / "plot.doc")


def test_a_png_falls_back_to_another_font_for_missing_glyphs(tmp_path, recwarn):
    figure = create_figure(2, 1)
    figure.suptitle("бег ⌖")  # of matplotlib's own fonts, STIX has this sign and DejaVu Sans not
    save_figure(figure, tmp_path / "plot.png")
    assert len(figure.texts[0].get_fontfamily()) > 2
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]
