"""Runs the docs' examples that are marked `<!-- tested -->`, and parses all their commands."""

import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
import typer.main
from typer.testing import CliRunner

import vidrift
from tests.recordings import make_recordings, write_recordings
from tests.synthetic import SMALL_BACKBONE_OPTIONS, write_noise_video
from vidrift.cache.npy_io import export_features
from vidrift.cli import app
from vidrift.demo import render_dataset, render_recordings
from vidrift.heads import HEADS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"(<!-- tested(?:: \S+)? -->\n)?```(\w*)\n(.*?)```", re.DOTALL)

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse_commands(code):
    lines = (line.rpartition("| ")[2] for line in code.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("vidrift ")]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A directory with the examples' inputs: videos, labels, caches and runs/first."""
    root = tmp_path_factory.mktemp("workspace")
    shutil.copy(render_dataset(root / "videos", 5) / "spin/00.mp4", root / "new.mp4")
    cache = vidrift.extract(root / "videos", root / "features", **SMALL_BACKBONE_OPTIONS)
    vidrift.train(cache, "esn-ridge", out=root / "runs/first")
    write_recordings(root / "events", *make_recordings())
    render_recordings(root / "recordings", count=2, seconds=16)
    return root


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if "<!-- tested -->\n" in p.read_text("utf-8")],
    ids=lambda page: page.name,
)
def test_marked_examples_run_without_errors(page, workspace, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "copy")
    namespace = {"vidrift": vidrift, "__name__": __name__}
    with chdir(shutil.copytree(workspace, tmp_path / "copy")):
        for is_tested, language, code in CODE_BLOCK.findall(page.read_text("utf-8")):
            if is_tested.endswith(".py -->\n"):
                Path(is_tested.split()[2]).write_text(code, "utf-8")
                importlib.invalidate_caches()
            elif is_tested and language == "python":
                exec(code, namespace)
            elif is_tested:
                assert parse_commands(code)
                for arguments in parse_commands(code):
                    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                    assert result.exit_code == 0, (arguments, result.output)


@parametrize_pages
def test_documented_commands_and_flags_parse(page):
    root = typer.main.get_command(app)
    for _, language, code in CODE_BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            compile(code, page.name, "exec")
            continue
        for name, *arguments in parse_commands(code):
            if not name.startswith("--"):
                root.commands[name].make_context(name, arguments)


@parametrize_pages
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_api_reference_lists_every_public_name_and_each_has_an_example():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    for name in set(dir(vidrift)) - {"__version__"}:
        assert f"`{name}" in reference, name
        assert name == "VidriftError" or "Example" in getattr(vidrift, name).__doc__, name


class ExampleChecker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        """An example that shows no output only has to run."""
        return not want or super().check_output(want, got, optionflags)


def write_example_files(root):
    """Add the other files that docstrings name."""
    shutil.copytree(root / "recordings", root, dirs_exist_ok=True)
    shutil.copy(root / "events.csv", root / "labels.csv")
    shutil.copy(root / "events.csv", root / "rater2.csv")
    (root / "design.csv").write_text("path,condition\nday1.mp4,control\nday2.mp4,treated\n")
    shutil.copy(root / "day1.mp4", root / "clip.mp4")
    for path in (root / "videos").glob("*/00.mp4"):
        write_noise_video(
            root / "other-camera" / path.relative_to(root / "videos"), ord(path.parent.name[1])
        )
    export_features(vidrift.open_cache(root / "features"), root / "arrays")


@pytest.mark.usefixtures("skip_onnx_export")
def test_docstring_examples_run_and_give_their_outputs(workspace, tmp_path):
    """Caches remember their source's path, so every example starts from a copy at that path."""
    registered, reports = dict(HEADS), []
    original = shutil.copytree(workspace, tmp_path / "original")
    write_example_files(initial := shutil.copytree(workspace, tmp_path / "initial"))
    cache, model = (
        vidrift.open_cache(workspace / "features"),
        vidrift.load_model(workspace / "runs/first", cache=workspace / "features"),
    )
    names = {
        "vidrift": vidrift,
        "np": np,
        "torch": torch,
        "nn": torch.nn,
        "cache": cache,
        "model": model,
    }
    names |= {
        "clips": cache.sequences(),
        "labels": [clip.labels[0] for clip in cache.clips.values()],
    }
    runner = doctest.DocTestRunner(ExampleChecker(), verbose=False, optionflags=doctest.ELLIPSIS)

    def restore_workspace(source):
        shutil.rmtree(workspace)
        shutil.copytree(source, workspace)

    try:
        for info in pkgutil.walk_packages(vidrift.__path__, "vidrift."):
            if ">>>" not in Path(info.module_finder.find_spec(info.name).origin).read_text("utf-8"):
                continue
            module = importlib.import_module(info.name)
            for example in doctest.DocTestFinder().find(module, extraglobs=names):
                if example.examples:
                    restore_workspace(initial)
                    with chdir(workspace):
                        runner.run(example, out=reports.append)
    finally:
        restore_workspace(original)
        HEADS.clear()
        HEADS.update(registered)
    assert not reports, "".join(reports)
    assert runner.tries - runner.skips > 150
