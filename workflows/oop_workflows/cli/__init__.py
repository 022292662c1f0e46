"""The `oop` command: finds the subcommands, and turns every error into one line and an exit status."""

import importlib
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

import typer

from oop_kernels.errors import OopError, UsageError
from oop_workflows.cli import commands

_FIRST = ("run", "status")


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """Build the application. If `arguments` start with a command's name, only that command is loaded."""
    # Rich's help and tracebacks would double the start-up time, and the latter print variables, secrets among them.
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    help_text = "Oriented object proposals on CPUs, at dataset scale."
    app.callback(help=help_text, context_settings={"help_option_names": ["-h", "--help"]})(_before_any_command)
    modules = (module.name.removesuffix("_command") for module in pkgutil.iter_modules(commands.__path__))
    names = list(dict.fromkeys([*_FIRST, *modules]))
    for name in [name for name in names if name in arguments[:1]] or names:
        app.command(name)(importlib.import_module(f"{commands.__name__}.{name}_command").command)
    return app


def invoke(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    try:
        command = typer.main.get_command(build_app(arguments))
        status = command.main(list(arguments) or ["--help"], prog_name="oop", standalone_mode=False)
    except typer.TyperException as error:
        return _fail(error.format_message(), error.exit_code)  # type: ignore[attr-defined]
    except OopError as error:
        return _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        return _fail(f"{error.strerror}: {error.filename}" if error.filename else str(error), 1)
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except Exception as error:
        if os.getenv("OOP_TRACEBACK"):
            raise
        # Some libraries turn an interruption into an error of their own.
        if not _was_interrupted(error):
            last_line = (str(error).strip().splitlines() or [""])[-1]
            return _fail(f"{type(error).__name__}: {last_line} (OOP_TRACEBACK=1 shows where)", 1)
        status = 130
    if status == 130:
        return _fail("Interrupted.", 1)
    return status if isinstance(status, int) else 0


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(invoke(sys.argv[1:]))


def _was_interrupted(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, KeyboardInterrupt) or _was_interrupted(error.__context__))


def _fail(message: str, status: int) -> int:
    from oop_dist.storage.urls import without_secrets  # A usage error may quote the command line.

    print(f"Error: {without_secrets(' '.join(message.splitlines()))}", file=sys.stderr)
    return status


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("oriented-object-proposals"))
        raise typer.Exit


def _before_any_command(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    pass
