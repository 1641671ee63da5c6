"""This module defines the commands `evaluate`, `predict`, `export` and `compare`."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.table import Column, Table
from typer import Argument, BadParameter, Option

from nncli.cli.options import (
    AsJson,
    HeldOutData,
    Plugins,
    RunPath,
    Sets,
    Withs,
    print_json,
    repeatable,
)
from nncli.cli.terminal import Described, out, plain, say, show_scores, show_table
from nncli.wording import counted, number, score_columns

if TYPE_CHECKING:
    from nncli.api import Overrides
    from nncli.storage.result_files import Columns


_WIDEST_CELL = 20  # a wider one wraps, if that lets more runs stand side by side


def evaluate(
    run: RunPath,
    data: HeldOutData = None,
    split: Annotated[str | None, Option(help="train, valid or test.")] = None,
    sums: Annotated[
        list[str] | None, repeatable("--sum", "NAME=EXPR", "Add an expression up over the rows.")
    ] = None,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Score a trained model."""
    from nncli import api
    from nncli.cli.progress import Progress

    if data and split:
        raise BadParameter("give DATA or --split, not both")
    overrides = api.Overrides(sets or (), withs or ())
    with Progress() as progress:
        result = api.evaluate(run, data, overrides, split=split, sums=sums or (), callback=progress)
    if result:
        (print_json if as_json else _show_evaluation)(result)


def _show_evaluation(result: Described) -> None:
    import json  # `--help` does not wait for it

    source = result["data"] or f"the {result['split']} split"
    say(f"Scored {counted(result['rows'], 'row')} of {source}.")
    show_scores(
        score_columns({**result, "metrics": {result["split"] or "score": result["metrics"]}})
    )
    for name, total in result["sums"].items():
        say(f"sum of {name}: {json.dumps(total)}")


def predict(
    run: RunPath,
    data: Annotated[Path | None, Argument(help="The rows. Targets may be absent.")] = None,
    split: Annotated[
        str | None, Option(help="The run's own rows: train, valid (out of fold) or test.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A .csv, .parquet or .npz, or a new folder for masks. Default: CSV on stdout.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, repeatable("--keep", "COLUMN", "Copy a column into the result.")
    ] = None,
    outputs: Annotated[
        list[str] | None, repeatable("--output", "NAME=EXPR", "Read any node, not the outputs.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Give every class's, not only the winner's.")
    ] = False,
    interval: Annotated[
        float | None,
        Option(metavar="LEVEL", help="Add bounds that hold this share of the values, such as 0.9."),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add each row's leading columns, with their contributions.")
    ] = False,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
) -> None:
    """Give one result for each row, in input order."""
    from nncli import api
    from nncli.cli.progress import Progress

    if bool(data) == bool(split):
        raise BadParameter("give either DATA or --split")
    overrides = api.Overrides(sets or (), withs or ())
    write = result_writer(out, run, data, overrides)
    with Progress() as progress:
        columns = api.predict(
            run,
            data,
            overrides,
            split=split,
            keep=keep or (),
            outputs=outputs or (),
            probabilities=probabilities,
            interval=interval,
            explain=explain,
            callback=progress,
        )
        if columns and out:
            write(columns)
    if columns and not out:  # the bar must be gone before the rows come
        write(columns)


def result_writer(
    out: Path | None, run: Path, data: Path | None, overrides: "Overrides"
) -> Callable[["Columns"], None]:
    """Return a function that writes columns to `out`, or as CSV to stdout.

    The path is checked now, before any work, so that it can't replace one of the command's inputs.
    """
    from nncli.storage.output_checks import check_output
    from nncli.storage.result_files import write_csv, writer_for

    if out is None:
        return lambda columns: write_csv(columns, sys.stdout)
    check_output(out, run, data, overrides)
    return writer_for(out)


def export(
    run: RunPath,
    onnx: Annotated[Path | None, Option(metavar="FILE", help="The ONNX file to write.")] = None,
    hf: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder that `transformers` loads.")
    ] = None,
    adapter: Annotated[
        bool, Option("--adapter", help="With --hf, write only the LoRA adapters, for PEFT.")
    ] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Give probabilities in place of logits.")
    ] = False,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Write a trained model as ONNX, or its pretrained part as a folder for transformers."""
    from nncli import api
    from nncli.cli.progress import Progress

    overrides = api.Overrides(sets or (), withs or ())
    if onnx and not (hf or adapter):
        written = api.export_onnx(
            run, onnx, overrides, probabilities=probabilities, callback=Progress()
        )
        (print_json if as_json else _show_export)(written)
    elif hf and not (onnx or probabilities):
        written = api.export_hf(run, hf, overrides, adapter=adapter, callback=Progress())
        (print_json if as_json else _show_folder)(written)
    else:
        raise BadParameter("give either --onnx FILE [--probabilities], or --hf DIR [--adapter]")


def _show_folder(written: Described) -> None:
    """Print the folder's size, and how to load it."""
    what = f"an adapter for {written['base']}" if written["adapter"] else "the whole model"
    say(f"Wrote {written['folder']} ({written['bytes']:,} bytes): {what}.")
    needs_peft = written["adapter"] and written["class"] != "SentenceTransformer"
    head = ", which also computes the run's head" if written["head"] == "inside" else ""
    say(f"Load it with {'PeftModel on ' if needs_peft else ''}{written['class']}{head}.")


def _show_export(written: Described) -> None:
    """Print the file's size, and a table of its inputs and outputs."""

    say(f"Wrote {written['file']} ({written['bytes']:,} bytes, opset {written['opset']}).")
    rows = [
        [side, plain(name, "bold"), x["dtype"], f"[{', '.join(map(str, x['shape']))}]", x["holds"]]
        for side in ("input", "output")
        for name, x in written[f"{side}s"].items()
    ]
    show_table(["", "name", "dtype", "shape", "holds"], [], rows)


def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Run folders, or their model files.")
    ],
    as_json: AsJson = False,
) -> None:
    """Show runs' scores side by side, with the settings that differ."""
    from nncli import api
    from nncli.cli.progress import Progress

    (print_json if as_json else _show_comparison)(api.compare(runs, callback=Progress()))


def _show_comparison(runs: Sequence[Described]) -> None:
    """Print the runs. Those that don't fit the terminal's width go into a further table."""
    lines = [["", *(run["run"] for run in runs)], *_comparison_rows(runs)]
    keys, *columns = ([*map(plain, column)] for column in zip(*lines, strict=True))
    left = min(max(key.cell_len for key in keys), out.width // 2)
    widest = max(cell.cell_len for column in columns for cell in column)
    room = out.width - left
    at_once = min(len(runs), max(1, room // (min(widest, _WIDEST_CELL) + 2)))
    for first in range(0, len(runs), at_once):
        shown = columns[first : first + at_once]
        table = Table(Column(width=left, overflow="fold"), box=None, padding=(0, 0, 0, 2))
        table.pad_edge = False
        for name, *_ in shown:
            table.add_column(name, justify="right", overflow="fold", max_width=room // at_once - 2)
        for row in list(zip(keys, *shown, strict=True))[1:]:
            table.add_row(*row)
        if first:
            say()
        out.print(table)
    if len(runs) > 1 and not runs[0]["settings"]:
        say()
        say("Their settings are the same.")


def _comparison_rows(runs: Sequence[Described]) -> list[list[str]]:
    """Return the table's rows: scores, sizes and times, and then the settings that differ."""
    scores = dict.fromkeys(
        (split, name)
        for split in ("test", "valid", "train")
        for run in runs
        for name in run["metrics"].get(split, ())
    )
    lines = [
        [f"{split} {name}", *(number(run["metrics"].get(split, {}).get(name)) for run in runs)]
        for split, name in scores
    ]
    for fact, form in (("parameters", ","), ("steps", ","), ("workers", ","), ("seconds", ",.1f")):
        lines.append([fact, *("-" if r[fact] is None else format(r[fact], form) for r in runs)])
    if settings := runs[0]["settings"]:
        lines.append([""] * (1 + len(runs)))
        lines += [[key, *(_setting(run["settings"][key]) for run in runs)] for key in settings]
    return lines


def _setting(value: Any) -> str:
    """Format a setting's value as YAML in brackets, without quotes."""
    import json

    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_setting(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_setting, value))}]"
    if value is None:
        return "-"
    return value if isinstance(value, str) else json.dumps(value)
