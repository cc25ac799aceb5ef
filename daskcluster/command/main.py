"""The entry point, and how errors reach the user."""

import atexit
import gc
import os
import re
import signal
import sys
import warnings

import click

from ..data.redaction import redact_message
from .commands import commands

_OPTION = re.compile(
    r"\b(missing|overwrite|nodata|feature_dim|variable|exclude|columns|na_values|sep|decimal|header"
    r"|thousands|bands|format|ids|weights|encoding|criterion|metric|linkage|standardize|device)"
    r'=("[^"]*"|-?[\w.]*\w)?'
)


def _as_option(found: re.Match[str]) -> str:
    is_flag = found[2] == "True" and found[1] != "header"
    value = "" if is_flag else found[2] or ""
    value = value.strip('"') if value.strip('"').isalnum() else value
    return f"--{found[1].replace('_', '-')} {value}".rstrip()


def _say(kind: str, message: object) -> None:
    """One line on standard error, with Python's options spelled as the command's."""
    line = " ".join(redact_message(str(message)).split())
    click.echo(f"{kind}: {_OPTION.sub(_as_option, line)}", err=True)


def main() -> None:
    """Exit with 1 after an error, 2 after wrong usage, and 130 when interrupted."""
    warnings.showwarning = lambda message, *_, **__: _say("Warning", message)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    atexit.register(gc.freeze)  # the collections at exit would take a tenth of a small job's time
    try:
        commands(prog_name="daskcluster", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _say("Error", error.format_message())
        sys.exit(error.exit_code)
    except click.Abort:
        _say("Error", "Interrupted.")
        sys.exit(130)
    except Exception as error:
        if os.environ.get("DASKCLUSTER_TRACEBACK"):
            raise
        expected = isinstance(error, ValueError | OSError | ImportError)
        _say("Error", error if expected else f"{type(error).__name__}: {error}")
        sys.exit(1)
