"""The command `nncli export`, which writes a trained model as ONNX."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nncli.cli.options import AsJson, Plugins, RunPath, Sets, Withs, print_json


def export(
    run: RunPath,
    onnx: Annotated[Path, Option(metavar="FILE", help="The ONNX file to write.")],
    probabilities: Annotated[
        bool, Option("--probabilities", help="Give probabilities in place of logits.")
    ] = False,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Write a trained model as ONNX, with its scaling inside and its labels in the metadata."""
    from nncli import api
    from nncli.cli.progress import Progress

    overrides = api.Overrides(sets or (), withs or ())
    written = api.export_onnx(
        run, onnx, overrides, probabilities=probabilities, callback=Progress()
    )
    (print_json if as_json else _show)(written)


def _show(written: Mapping[str, Any]) -> None:
    """Print the file's size, and a table of its inputs and outputs."""
    from nncli.cli.tables import show_table
    from nncli.cli.terminal import plain, say

    say(f"Wrote {written['file']} ({written['bytes']:,} bytes, opset {written['opset']}).")
    rows = [
        [side, plain(name, "bold"), x["dtype"], f"[{', '.join(map(str, x['shape']))}]", x["holds"]]
        for side in ("input", "output")
        for name, x in written[f"{side}s"].items()
    ]
    show_table(["", "name", "dtype", "shape", "holds"], [], rows)
