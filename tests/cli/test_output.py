import csv
import io
import json
import sys

import pytest

import vidrift
from tests.synthetic import make_labelled_sequences, write_cache
from vidrift.cli import main
from vidrift.datasets import Clip

CLASSES = ["café", "猫"]


@pytest.fixture(scope="module")
def predict_arguments(tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoding")
    arrays, labels = make_labelled_sequences(12, 2)
    clips = [
        Clip(f"видео{n}", f"/v/{n}", (CLASSES[y],), group=f"g{n}") for n, y in enumerate(labels)
    ]
    cache = write_cache(directory, {c.path: a for c, a in zip(clips, arrays, strict=True)}, clips)
    run = vidrift.train(cache, "mean", folds=2, out=directory / "run")
    return ["predict", str(run.path), str(cache.path)]


def run_main(arguments, encoding, *, is_terminal=False, expected_status=0):
    """Return the bytes on stdout and stderr, whose streams start with `encoding`."""
    streams = [io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2)]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(sys, "argv", ["vidrift", *arguments])
        for name, stream in zip(("stdout", "stderr"), streams, strict=True):
            patch.setattr(stream, "isatty", lambda: is_terminal)
            patch.setattr(sys, name, stream)
        main()
    assert exit_info.value.code == expected_status
    return [stream.buffer.getvalue() for stream in streams]


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "cp932"])
def test_redirected_output_is_utf8_and_loses_no_character(predict_arguments, encoding):
    table, csv_output, json_output = (
        run_main([*predict_arguments, *flags], encoding)[0].decode()
        for flags in ([], ["--csv"], ["--json"])
    )
    assert all(name in table for name in [*CLASSES, "видео0"])
    rows = list(csv.reader(io.StringIO(csv_output)))
    assert [row[:2] for row in rows[1:3]] == [["видео0", "café"], ["видео1", "猫"]]
    assert sorted(json.loads(json_output)[0]["scores"]) == CLASSES


def test_a_redirected_error_keeps_a_non_ascii_path(tmp_path):
    _, stderr = run_main(["predict", str(tmp_path / "猫"), "a.mp4"], "cp1252", expected_status=2)
    assert "猫" in stderr.decode()


def test_a_terminal_keeps_its_encoding_and_escapes_other_characters(predict_arguments):
    stdout, _ = run_main(predict_arguments, "cp1252", is_terminal=True)
    assert b"caf\xe9" in stdout and rb"\u732b" in stdout
