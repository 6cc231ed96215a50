"""Runs the docs' examples that are marked `<!-- tested -->`, and parses all their commands."""

import importlib
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

import vidrift
from tests.synthetic import SMALL_BACKBONE_OPTIONS
from vidrift.cli import app
from vidrift.demo import render_dataset

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"(<!-- tested(?:: \S+)? -->\n)?```(\w*)\n(.*?)```", re.DOTALL)

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse_commands(code):
    lines = (line.rpartition("| ")[2] for line in code.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("vidrift ")]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A directory with the examples' inputs: videos/, new.mp4, features/ and runs/first."""
    root = tmp_path_factory.mktemp("workspace")
    shutil.copy(render_dataset(root / "videos", 5) / "spin/00.mp4", root / "new.mp4")
    cache = vidrift.extract(root / "videos", root / "features", **SMALL_BACKBONE_OPTIONS)
    vidrift.train(cache, "esn-ridge", out=root / "runs/first")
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
