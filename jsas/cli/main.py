"""Finds the command, parses its flags, and reports failures in words. It imports JAX only to run a command."""

import importlib
import os
import re
import signal
import sys
import time
from collections.abc import Sequence

from absl import flags

from jsas.cli import options
from jsas.errors import InputError, JsasError, Stopped

COMMANDS = {
    "demo": ("", "The whole job on a built-in scene"),
    "simulate": ("SCENE", "A scene or a solid (built-in, picture, array or mesh) to a recording"),
    "info": ("FILE", "What a file holds, what is wrong with it, and what it can resolve"),
    "convert": ("FILE", "Any readable recording to our format; results to .mat, .npz or .npy"),
    "image": ("RECORDING", "A recording to a complex image"),
    "deconvolve": ("FILE", "A recording or an image to a scene"),
    "fill": ("RECORDING", "A recording with missing pings to a whole one"),
    "focus": ("RECORDING", "A recording to one with corrected geometry"),
    "compare": ("FILE...", "Files to one figure and a table of metrics"),
}


def _overview() -> str:
    listing = "\n".join(f"  {name:12}{summary}" for name, (_, summary) in COMMANDS.items())
    return f"usage: jsas COMMAND INPUT --out=FILE.h5 [flags]\n\n{listing}\n\n`jsas COMMAND --help` lists its flags."


def _help(name: str, values: flags.FlagValues) -> str:
    lines = [f"usage: jsas {name} {COMMANDS[name][0]} [flags]\n\n{COMMANDS[name][1]}.\n"]
    for flag in (values[key] for key in values):
        default = "" if flag.default in (None, False) else f" Default: {flag.default_unparsed}."
        lines.append(flags.text_wrap(f"{flag.help}{default}", 110, " " * 22, f"  --{flag.name:18}"))
    return "\n".join([*lines, f"  --{'flagfile':18}A file of further flags, one on each line."])


def run(argv: Sequence[str]) -> None:
    """Runs a command line, without the program's name. Failures are raised as `JsasError`."""
    if not argv or argv[0] in ("-h", "--help", "help"):
        print(_overview())
        return
    name = argv[0]
    if name not in COMMANDS:
        raise InputError(f"there is no command '{name}'.\n{_overview()}")
    command, values = importlib.import_module(f"jsas.cli.{name}"), flags.FlagValues()
    command.define(values)
    if {"-h", "--help"} & set(argv):
        print(_help(name, values))
        return
    try:
        inputs = values([name, *argv[1:]])[1:]
    except (flags.Error, UnicodeError) as error:
        raise InputError(f"{error}\n`jsas {name} --help` lists the flags.") from error
    wanted = COMMANDS[name][0]
    if len(inputs) != bool(wanted) and not (inputs and wanted.endswith("...")):
        raise InputError(f"usage: jsas {name} {wanted} [flags], but {len(inputs)} inputs were given.")

    from jsas.cli import job

    with job.started(name, inputs, values) as running:
        command.run(running)


def _fail(words: str, status: int) -> None:
    print(f"jsas: {options.as_flags(words)}", file=sys.stderr, flush=True)
    if status == 1 and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        time.sleep(1)  # the others may have the same to say; a normal exit would wait minutes for them if not
        os._exit(status)
    sys.exit(status)


def main() -> None:
    """The `jsas` program."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # at once, also inside a kernel; `io.writing` removes any draft
    try:
        run(sys.argv[1:])
        sys.stdout.flush()
    except JsasError as error:
        _fail(str(error), 143 if isinstance(error, Stopped) else 1)
    except BrokenPipeError:  # the reader has left, as `head` does; a normal exit would try to flush again
        os._exit(128 + signal.SIGPIPE)
    except (MemoryError, RuntimeError, ValueError) as error:
        from jsas.cli import hosts

        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
            _fail("out of memory. Lower --pixels, or use more devices; `jsas info` estimates what a job needs.", 1)
        if re.search(hosts.PEER, str(error)):
            os.write(2, f"{hosts.LOST}\n".encode())  # through the filter, which says it only once
            os._exit(1)
        raise
