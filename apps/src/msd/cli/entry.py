"""Parsing the command line, and turning errors into one message and a status."""

import gc
import os
import sys
from typing import NoReturn

import tyro
from pydantic import ValidationError

from msd.cli.commands import (
    Bench,
    Demo,
    Eval,
    Export,
    Ladder,
    Prepare,
    Preview,
    Sample,
    Train,
    TrainCodec,
    TuneDecoder,
    View,
)


def main(arguments: list[str] | None = None) -> None:
    # Large tensors come and go at every frame, and huge pages spare most of their page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        command = tyro.cli(
            Demo
            | Sample
            | Preview
            | Prepare
            | Train
            | TrainCodec
            | TuneDecoder
            | Eval
            | Ladder
            | Bench
            | View
            | Export,
            prog="msd",
            description="Keep filming a captured scene along any camera path.",
            args=arguments,
            config=(tyro.conf.FlagCreatePairsOff,),
        )
    except ValidationError as error:
        problem = error.errors()[0]
        option = "".join(f"--{name}: " for name in problem["loc"][:1]).replace("last_observed", "from")
        _fail(option.replace("_", "-") + problem["msg"].removeprefix("Value error, "))
    # Importing torch makes a million objects that live for ever, and collecting among them would cost a second.
    gc.disable()
    from msd_geometry import InputError

    gc.freeze()
    gc.enable()
    try:
        command.run()
    except (InputError, OSError) as error:
        _fail(str(error))
    except FloatingPointError as error:
        _fail(str(error), status=1)
    except KeyboardInterrupt:
        _fail("interrupted", status=130)


def _fail(message: str, status: int = 2) -> NoReturn:
    print(f"msd: {message}", file=sys.stderr)
    sys.exit(status)
