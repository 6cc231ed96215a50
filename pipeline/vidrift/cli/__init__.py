"""The command line: parses arguments, calls the library and prints results.

Commands import the library when they run, so that `--help` does not import torch.
"""

import functools
import gc
import inspect
import os
import re
import signal
import sys
import threading
from collections.abc import Callable
from typing import Annotated, Any

import typer

from vidrift import __version__
from vidrift.cli import (
    analyze,
    annotate,
    cache,
    extract,
    finetune,
    inference,
    messages,
    runs,
    search,
    train,
)
from vidrift.cli.console import ProgressDisplay, configure_logging, print_error
from vidrift.cli.output import configure_streams
from vidrift.errors import VidriftError, message_formatter
from vidrift.plugins import import_plugin
from vidrift.progress import report_progress

COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Main steps": {
        "extract": extract.extract,
        "annotate": annotate.annotate,
        "train": train.train,
        "predict": inference.predict,
        "analyze": analyze.analyze,
        "search": search.search,
        "demo": train.run_demo,
    },
    "Using a run": {
        "evaluate": inference.evaluate,
        "agreement": analyze.agreement,
        "watch": inference.watch,
        "report": runs.update_report,
        "compare": runs.compare_runs,
        "onnx": inference.export_onnx,
        "replay": train.replay,
    },
    "Advanced": {"finetune": finetune.finetune, "study": train.run_study},
    "Caches": {"info": runs.print_info, "import": cache.import_cache, "export": cache.export_cache},
}
DESCRIPTION = """Turn your own videos into a classifier, timelines and measures of behaviour.

Features are extracted once, from videos or pose tracks, with or without a GPU.
Labelling, training and search reuse them. Each command has its own --help.

Try it:              vidrift demo
Classify clips:      vidrift extract videos/ && vidrift train
Label recordings:    vidrift extract recordings/ && vidrift annotate
Apply a model:       vidrift predict runs/ recordings/ --out found/
Compare conditions:  vidrift analyze found/events.csv --design design.csv
"""
MISSING_PACKAGE_MESSAGE = (
    "This command needs {name}, which is not installed. Run `pip install .` in a clone of vidrift. "
    "Without torch, `vidrift predict` takes only a model from `vidrift onnx --with-backbone`."
)
# MODULE:CLASS within a head's label, such as "resnet18: my_heads:Gru units=8".
PLUGIN_REFERENCE = re.compile(r"(?<!\S)[^\W\d][\w.]*:[\w.]+(?!\S)")
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE[:ATTRIBUTE]", help="Import custom heads or backbones. Repeatable."
    ),
]


def _add_plugin_option(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--plugin`. A `--head` that selects one of a run's heads by MODULE:CLASS implies it."""

    @functools.wraps(command)
    def run_command(plugin: list[str] | None, **arguments: Any) -> None:
        head = arguments.get("head")
        implied = PLUGIN_REFERENCE.findall(head) if isinstance(head, str) else []
        for reference in [*(plugin or ()), *implied]:
            import_plugin(reference)
        command(**arguments)

    kind = inspect.Parameter.KEYWORD_ONLY
    option = inspect.Parameter("plugin", kind, default=None, annotation=Plugins)
    parameters = [*inspect.signature(command).parameters.values(), option]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command


app = typer.Typer(
    help=DESCRIPTION,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for panel, functions in COMMANDS.items():
    for name, function in functions.items():
        app.command(name, rich_help_panel=panel)(_add_plugin_option(function))
        messages.commands[f"vidrift.{name}"] = name
for name, function in cache.SUBCOMMANDS.items():
    cache.app.command(name)(_add_plugin_option(function))
app.add_typer(cache.app, name="cache", rich_help_panel="Caches")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"vidrift {__version__}")
        raise typer.Exit


def register_flags(group: Any) -> None:
    """Record the flags of a command group's commands, at any depth, for `translate_message`."""
    for command in getattr(group, "commands", {}).values():
        options = (parameter for parameter in command.params if parameter.opts[0].startswith("--"))
        messages.flags.update({item.name: [item.opts[0], *item.secondary_opts] for item in options})
        register_flags(command)


@app.callback()
def _configure_console(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    register_flags(context.command)
    configure_logging()
    context.with_resource(report_progress(ProgressDisplay()))
    token = message_formatter.set(messages.translate_message)
    context.call_on_close(lambda: message_formatter.reset(token))


def _handle_unraisable(error: "sys.UnraisableHookArgs") -> None:
    """Repeat a SIGINT that arrived in a finalizer, where Python discards the KeyboardInterrupt."""
    if error.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(error)


def main() -> None:
    # Read when torch and BLAS load. Threads that spin while idle starve those on a shared core.
    for name, value in {"GOMP_SPINCOUNT": "3000", "OPENBLAS_THREAD_TIMEOUT": "16"}.items():
        os.environ.setdefault(name, value)
    # Importing torch creates millions of objects that live until exit, and collections rescan them.
    gc.set_threshold(200_000)
    sys.unraisablehook = _handle_unraisable
    configure_streams()
    try:
        app(prog_name="vidrift")
    except (VidriftError, OSError) as error:
        print_error(error)
        sys.exit(getattr(error, "exit_status", 2))
    except ModuleNotFoundError as error:
        print_error(VidriftError(MISSING_PACKAGE_MESSAGE.format(name=error.name)))
        sys.exit(2)
    finally:
        gc.freeze()  # or the interpreter's shutdown would scan those objects several times
