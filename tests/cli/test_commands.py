import json
import shutil
import subprocess
import sys

import pytest
import typer.main
from typer.testing import CliRunner

from tests.synthetic import SMALL_BACKBONE_FLAGS, run_cli, write_labelled_cache
from vidrift.cli import app
from vidrift.demo import render_dataset


def list_imported_modules(*arguments, cwd=None):
    flags = ["-X", "importtime", "-m", "vidrift", *arguments]
    process = subprocess.run(
        [sys.executable, *flags], capture_output=True, text=True, cwd=cwd, check=True
    )
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


def test_help_imports_no_torch_and_every_command_has_an_example_and_a_plugin_flag():
    modules = list_imported_modules("--help")
    assert "typer" in modules and not modules & {"torch", "sklearn", "av"}
    commands = list(typer.main.get_command(app).commands.values())
    for command in commands:
        assert "vidrift " in command.help, command.name
        assert command.name == "cache" or "plugin" in [option.name for option in command.params]
        commands.extend(getattr(command, "commands", {}).values())


def test_an_interrupt_in_a_finalizer_still_stops_the_command():
    script = """
import time, vidrift.cli
class Interrupted:
    def __del__(self):
        raise KeyboardInterrupt
@vidrift.cli.app.command()
def wait():
    Interrupted()
    for _ in range(1000):
        time.sleep(0.01)
vidrift.cli.main()
"""
    process = subprocess.run([sys.executable, "-c", script, "wait"], capture_output=True, text=True)
    assert process.returncode == 130 and "Traceback" not in process.stderr


def test_stage_two_imports_no_decoder_and_no_backbone(tmp_path):
    write_labelled_cache(tmp_path / "features")
    modules = list_imported_modules("train", "--set", "epochs=2", cwd=tmp_path)
    assert "h5py" in modules and not modules & {"decord", "av", "timm", "torchvision"}


def test_commands_run_end_to_end_from_videos_to_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    videos = render_dataset(tmp_path / "my videos", clips_per_class=5)
    new = shutil.copy(videos / "spin/00.mp4", tmp_path / "new.mp4")
    (videos / "grow/empty.mp4").touch()

    def run_json(*arguments, status=0):
        result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        assert result.exit_code == status
        return json.loads(result.stdout)

    summary = run_json("extract", videos, *SMALL_BACKBONE_FLAGS, status=1)
    assert (summary["extracted"], summary["reused"], summary["steps"]) == (20, 0, 240)
    assert set(summary) == {
        "cache",
        "extracted",
        "reused",
        "steps",
        "failed",
        "cut_short",
        "frames",
        "seconds",
    }
    assert [failure["video"] for failure in summary["failed"]] == ["grow/empty.mp4"]
    trained = run_json("train", "--head", "mean", "--head", "motion")
    assert [result["head"] for result in trained["results"]] == ["mean", "motion"]
    assert (tmp_path / trained["run"] / "report.html").exists()

    shutil.rmtree(videos)
    assert run_json("replay", trained["run"])["results"] == trained["results"]
    assert run_json("predict", trained["run"], new)[0]["label"] == "spin"
    assert run_json("info")["clips"] == run_json("cache", "list")[0]["clips"] == 20
    assert run_json("info")["made_with"] == "--backbone resnet18 --fps 5 --resize squash --size 64"
    assert run_json("info", trained["run"])["best"] == trained["best"]
    assert run_json("cache", "verify")["damaged"] == []
    assert run_json("cache", "prune")["steps"] == 0
    assert run_json("cache", "compact")["shards"] == 1
    assert run_json("export", "arrays")["clips"] == run_json("import", "arrays")["clips"] == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["extract", "nowhere"], "nowhere"),
        (["extract", ".", "--fps", "5", "--frames", "3"], "--fps and --frames"),
        (["info"], "vidrift extract"),
        (["cache", "verify"], "no cache"),
    ],
)
def test_invalid_input_exits_with_2_and_changes_nothing(tmp_path, arguments, message):
    assert message in run_cli(*arguments, status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())
