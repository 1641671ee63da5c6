"""The command `nncli generate`, which continues a text or a series."""

import itertools
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from nncli.cli.options import Plugins, RunPath, Sets, Withs
from nncli.diagnostics import printable


def generate(
    run: RunPath,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="The text to continue.")] = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="The series to continue.")] = None,
    steps: Annotated[
        int | None,
        Option(
            min=1, metavar="N", help="Default: 500 for text; for a series, the target's window."
        ),
    ] = None,
    temperature: Annotated[
        float | None,
        Option(
            min=0, metavar="T", help="Divides logits. Default: 1 for text, 0 (the likeliest) else."
        ),
    ] = None,
    top_k: Annotated[
        int | None, Option(min=1, metavar="K", help="Draw among the K likeliest classes.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Default: the recipe's.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="For a forecast: a .csv, .parquet or .npz.")
    ] = None,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
) -> None:
    """Continue a text or a series, by feeding predictions back."""
    from nncli import api
    from nncli.cli.progress import Progress
    from nncli.cli.result_writer import result_writer

    if data and prompt is not None:
        raise BadParameter("give --prompt or --data, not both")
    if out and not data:
        raise BadParameter("--out writes a forecast from --data; for text, use `> FILE`")
    overrides = api.Overrides(sets or (), withs or ())
    options: dict[str, Any] = {"steps": steps, "top_k": top_k, "seed": seed, "callback": Progress()}
    if temperature is not None:
        options["temperature"] = temperature
    if not data:
        pieces = api.generate_text(run, prompt or "", overrides, **options)
        _stream(itertools.chain([prompt or ""], pieces))
        return
    write = result_writer(out, run, data, overrides)
    write(api.forecast(run, data, overrides, **options))


def _stream(pieces: Iterable[str]) -> None:
    """Print text as it comes. Only a terminal gets its control characters escaped."""
    is_terminal = sys.stdout.isatty()
    for piece in pieces:
        if is_terminal:
            piece = re.sub(r"[^\n\t\r]+", lambda x: printable(x[0]), piece).replace("\r", "")
        print(piece, end="", flush=True)
    if is_terminal:
        print()
