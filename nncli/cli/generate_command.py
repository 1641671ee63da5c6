"""This module defines the command `generate`."""

import itertools
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from nncli.cli.options import Plugins, Sets, Withs, repeatable
from nncli.cli.result_commands import result_writer
from nncli.diagnostics import NncliError, printable

if TYPE_CHECKING:
    from nncli.api import Overrides
    from nncli.data.text.chat import Messages


def generate(
    run: Annotated[
        Path,
        Argument(metavar="RUN", help="A run, or a language model: hf://owner/name or its folder."),
    ],
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="The text to continue, or the message to answer.")
    ] = None,
    system: Annotated[
        str | None, Option(metavar="TEXT", help="A system message for a chat model.")
    ] = None,
    messages: Annotated[
        Path | None, Option(metavar="FILE", help="The conversation to answer, as JSON.")
    ] = None,
    raw: Annotated[
        bool, Option("--raw", help="Continue the prompt as it is, with no chat template.")
    ] = False,
    data: Annotated[
        Path | None,
        Option(metavar="FILE", help="The series to continue, or a table of prompts or conditions."),
    ] = None,
    rows: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Draw N samples from a VAE, GAN or diffusion model."),
    ] = None,
    given: Annotated[
        list[str] | None,
        repeatable("--given", "COLUMN=VALUE", "A condition of the samples, such as their class."),
    ] = None,
    steps: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Default: 500 tokens; for a series, the target's window."),
    ] = None,
    stop: Annotated[
        list[str] | None, repeatable("--stop", "TEXT", "End the text just before this.")
    ] = None,
    temperature: Annotated[
        float | None,
        Option(min=0, metavar="T", help="Divides logits. Default: 1; for --data, 0 (greedy)."),
    ] = None,
    top_k: Annotated[
        int | None, Option(min=1, metavar="K", help="Draw among the K likeliest classes.")
    ] = None,
    top_p: Annotated[
        float, Option(metavar="P", help="Draw among the likeliest classes that add up to P.")
    ] = 1,
    seed: Annotated[int | None, Option(metavar="N", help="Default: the recipe's.")] = None,
    interval: Annotated[
        float | None,
        Option(metavar="LEVEL", help="For a forecast's bounds; 0 for none. Default: 0.9."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="PATH", help="A .csv, .parquet or .npz; for pictures, a new folder."),
    ] = None,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
) -> None:
    """Write text, continue a series, or draw samples."""
    from nncli import api
    from nncli.cli.progress import Progress

    overrides = api.Overrides(sets or (), withs or ())
    if rows is not None:
        others: dict[str, object]
        others = {"prompt": prompt, "system": system, "messages": messages, "raw": raw or None}
        others |= {"steps": steps, "stop": stop or None, "interval": interval, "top-k": top_k}
        others |= {"temperature": temperature, "top-p": None if top_p == 1 else top_p}
        if unused := [name for name, value in others.items() if value is not None]:
            raise BadParameter(f"--{unused[0]} is for text or a forecast, and not for --rows")
        _sample(run, rows, overrides, seed, given or (), data, out)
        return
    if given:
        raise BadParameter("--given is for samples: add --rows N")
    if sum(each is not None for each in (prompt, messages, data)) > 1:
        raise BadParameter("give only one of --prompt, --messages and --data")
    if out and not data:
        raise BadParameter("--out writes the result of --data or --rows; for text, use `> FILE`")
    if interval is not None and not data:
        raise BadParameter("--interval is for a forecast from --data")
    progress = Progress()
    options: dict[str, Any] = {"steps": steps, "top_k": top_k, "top_p": top_p, "seed": seed}
    options |= {"stop": stop or (), "system": system, "raw": raw, "callback": progress}
    if temperature is not None:
        options["temperature"] = temperature
    if data:
        write = result_writer(out, run, data, overrides)
        write(api.forecast(run, data, overrides, interval=interval, **options))
        return
    start = _conversation(messages) if messages else prompt or ""
    text = api.generate_text(run, start, overrides, **options)
    _stream(text if text.is_answer else itertools.chain([prompt or ""], text))
    if text.warning:
        progress(text.warning)


def _sample(
    run: Path,
    rows: int,
    overrides: "Overrides",
    seed: int | None,
    arguments: Iterable[str],
    data: Path | None,
    out: Path | None,
) -> None:
    """Write samples as a table or, if `out` has no suffix, as a folder of pictures."""
    from nncli.api.generating import sample
    from nncli.cli.progress import Progress

    given: dict[str, list[str]] = {}
    for argument in arguments:
        column, equals, value = argument.partition("=")
        if not equals:
            raise BadParameter(f"write --given COLUMN=VALUE, and not `{printable(argument)}`")
        given.setdefault(column, []).append(value)
    if given and data:
        raise BadParameter("give either --given or --data")
    folder = out if out and not out.suffix else None
    write = result_writer(None if folder else out, run, data, overrides)
    with Progress() as progress:
        columns = sample(
            run,
            rows,
            overrides,
            seed=seed,
            given=given,
            data=data,
            folder=folder,
            callback=progress,
        )
        if columns and out:
            write(columns)
    if not out:  # the bar must be gone before the rows come
        write(columns)


def _conversation(file: Path) -> "Messages":
    from nncli.data.text.chat import parse_messages

    try:
        return parse_messages(file.read_text("utf-8-sig"), "it")
    except UnicodeDecodeError:
        raise NncliError(f"{file} is not UTF-8", help="save it in that encoding") from None
    except NncliError as error:
        (cause,) = error.diagnostics
        raise NncliError(f"{file}: {cause.message}", help=cause.help) from None


def _stream(pieces: Iterable[str]) -> None:
    """Print text as it comes. Only a terminal gets its control characters escaped."""
    is_terminal = sys.stdout.isatty()
    try:
        for piece in pieces:
            if is_terminal:
                piece = re.sub(r"[^\n\t\r]+", lambda x: printable(x[0]), piece).replace("\r", "")
            print(piece, end="", flush=True)
    finally:
        if is_terminal:
            print()
