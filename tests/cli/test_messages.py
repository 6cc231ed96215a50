import json
import shlex
import sys
from pathlib import Path

import pytest
import typer.main
from hypothesis import example, given, settings
from hypothesis import strategies as st

import vidrift
from tests.report.helpers import run_command
from tests.synthetic import make_labelled_sequences, write_cache
from vidrift.cli import app, register_flags
from vidrift.cli.messages import translate_message
from vidrift.datasets import Clip
from vidrift.errors import format_list
from vidrift.recipe import Recipe, Sampling

FRAGMENTS = ["`", "`fps`", "`seed=1`", "vidrift.extract(", "fps=", *"'()[]{}*,=.\\ \0\udce9", "1"]
NAMES = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)).map("".join)


@pytest.fixture(scope="module", autouse=True)
def flags():
    register_flags(typer.main.get_command(app))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`group_by` or (`fps`).", "--group-by or (--fps)."),
        ("Add `partial=True`.", "Add --partial."),
        ("`drop=False`, `mirror=False`", "--no-drop, no --mirror"),
        ("`size=96, resize='crop'`", "--size 96 --resize crop"),
        ("`crop=(0, 0, 9, 9)`, `crop=None`", "--crop 0,0,9,9, --crop none"),
        ("`head=['a', 'b'], settings={'units': 5}`", "--head a --head b --set units=5"),
        ("`all_unlisted=True`, `weights=FILE`", "--all, --weights FILE"),
        (f"`out={Path('a b')!r}`", "--out 'a b'"),
        ("`vidrift.extract('a.csv', whole=True)`", "`vidrift extract a.csv --whole`"),
        ("`vidrift.train`", "`vidrift train`"),
        ("`vidrift.plugins.import_plugin('a:B')`", "--plugin a:B"),
        (str(Sampling("segments", 4, 8, 2)), "--segments 4 --segment-length 8 --segment-stride 2"),
        (
            str(Recipe("vgg16", "vgg16.tv_in1k", "pool4", grid=7, int8=True)),
            "--backbone vgg16 --fps 5 --resize crop --size 224 --layer pool4 --grid 7 "
            "--precision int8",
        ),
    ],
)
def test_parameters_are_translated_to_flags(message, expected):
    assert translate_message(message) == expected


@pytest.mark.parametrize(
    "code",
    ["dask scheduler", "units=5", "vidrift.open_run('a')", "fps, size", "**{}", "-" * 9999],
    ids=lambda code: code[:25],
)
def test_code_without_a_flag_is_unchanged(code):
    assert translate_message(f"Use `{code}`.") == f"Use `{code}`."


@settings(max_examples=300)
@given(NAMES)
def test_translation_never_raises_and_keeps_text_without_backticks(text):
    translate_message(f"`{text}` {text}")
    assert translate_message(text.replace("`", "")) == text.replace("`", "")


@settings(max_examples=300)
@given(NAMES.filter(lambda name: not set(name) & set('"\n')))
@example("`fps`")
def test_quoted_and_listed_names_are_unchanged(name):
    for text in (f'"{name}"', format_list([name, name])):
        assert translate_message(f"No class {text}. Set `fps`.") == f"No class {text}. Set --fps."


@given(NAMES)
def test_any_value_round_trips_through_the_shell(path):
    command = translate_message(f"`vidrift.extract({path!r}, out={path!r})`")[1:-1]
    assert shlex.split(command) == ["vidrift", "extract", path, "--out", path]


@pytest.mark.parametrize("path", ["`fps`.mp4", "a/`fps`", "`fps`/a.mp4", "my `seed` runs"])
def test_paths_are_unchanged(path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["vidrift", "info", "my `seed` runs"])
    assert translate_message(f"Cannot read {path}: see `out`.") == f"Cannot read {path}: see --out."


def test_commands_translate_notes_but_not_names(tmp_path):
    arrays, labels = make_labelled_sequences(8, 2)
    clips = [Clip(f"`seed` {n}", str(n), (["`fps`", "error"][y],)) for n, y in enumerate(labels)]
    cache = write_cache(tmp_path, {c.path: a for c, a in zip(clips, arrays, strict=True)}, clips)
    run = vidrift.train(
        cache, "cdn", protocol="cdn", repeats=1, units=4, epochs=1, out=tmp_path / "r"
    )
    assert "made with `fps=5`" in " ".join(run.evaluation.notes)
    notes = json.loads(run_command("info", run.path, "--json"))["notes"]
    run_command("report", run.path)
    page = (run.path / "report.html").read_text("utf-8")
    for text in (run_command("info", run.path), " ".join(notes), page):
        assert "made with --fps 5" in text and "`fps` (4)" in text
    for flags in ([], ["--csv"], ["--json"]):
        output = run_command("predict", run.path, cache.path, *flags)
        assert "`seed` 0" in output and "`fps`" in output and "--" not in output
