"""A model's description as a tree, with repeats folded."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.filesize import decimal
from rich.text import Text

from nncli.cli.tables import table
from nncli.cli.terminal import out, plain

Described = Mapping[str, Any]


def show_model(model: Described) -> None:
    nodes, timed = model["nodes"], "step_ms" in model
    columns = {
        "params": True,
        "buffers": any(node["buffers"] for node in nodes),
        "memory": True,
        "fwd ms": timed,
        "bwd ms": timed,
        "own ms": timed and any("." in node["path"] for node in nodes),
    }
    tree = table("node", "type", "shape", right=[name for name, shown in columns.items() if shown])
    tree.collapse_padding = True

    def add(name: Text, type: Text, shape: str, figures: Sequence[str] = ()) -> None:
        shown = [
            cell for cell, is_shown in zip(figures, columns.values(), strict=False) if is_shown
        ]
        tree.add_row(name, type, shape, *shown)

    for field in model["fields"]:
        kind = f"{field['classes']:,} classes" if field["classes"] else "field"
        add(plain(field["name"], "dim"), plain(kind, "dim"), _shape(field["shape"]))
    children = _by_parent(nodes)
    for guide, name, node in _branches(children, "", None):
        own = node["self_ms"] if node["path"] in children else None
        figures = [
            *(f"{node[key]:,}" if node[key] else "" for key in ("parameters", "buffers")),
            decimal(node["activation_bytes"] * model["batch"]).replace("bytes", "B"),
            *map(_ms, (node["forward_ms"], node["backward_ms"], own)),
        ]
        add(Text.assemble((guide, "dim"), plain(name)), _type(node), _shape(node["shape"]), figures)
    out.print(tree)
    out.print()
    for line in _totals(model):
        out.print(plain(line), soft_wrap=True)


def _by_parent(nodes: Sequence[Described]) -> dict[str, list[Described]]:
    """Under `--select`, a node whose parent is not shown hangs from the nearest one that is."""
    shown = {node["path"] for node in nodes}
    children: dict[str, list[Described]] = {}
    for node in nodes:
        parent = node["path"].rpartition(".")[0]
        while parent and parent not in shown:
            parent = parent.rpartition(".")[0]
        children.setdefault(parent, []).append(node)
    return children


def _branches(
    children: Mapping[str, list[Described]], indent: str, parent: Described | None
) -> Iterator[tuple[str, str, Described]]:
    prefix = f"{parent['path']}." if parent else ""
    folded: list[list[Described]] = []
    for node in children.get(prefix[:-1], []):
        is_instance = parent and parent["repeat"] and folded
        if is_instance and _outline(children, node) == _outline(children, folded[-1][0]):
            folded[-1].append(node)
        else:
            folded.append([node])
    for run in folded:
        first, last = (node["path"].removeprefix(prefix) for node in (run[0], run[-1]))
        fork, below = (
            ("", "") if not parent else ("└ ", "  ") if run is folded[-1] else ("├ ", "│ ")
        )
        yield indent + fork, first if len(run) == 1 else f"{first}..{last}, each", run[0]
        yield from _branches(children, indent + below, run[0])


def _outline(children: Mapping[str, list[Described]], node: Described) -> list[Any]:
    """Instances fold into one line only if this is equal."""
    inner = [_outline(children, each) for each in children.get(node["path"], [])]
    return [node["shape"], node["parameters"], node["trainable"], inner]


def _type(node: Described) -> Text:
    text = plain(node["type"] + (f" x{node['repeat']}" if node["repeat"] else ""))
    if node["shared"]:
        text.append_text(plain(f" shares {node['shared']}", "magenta"))
    if node["trainable"] < node["parameters"]:
        text.append(" frozen" if node["frozen"] else " part frozen", "cyan")
    return text


def _shape(shape: Sequence[int]) -> str:
    return f"[{','.join(map(str, shape))}]"


def _ms(time: float | None) -> str:
    return "" if not time else f"{time:.3f}" if time < 10 else f"{time:.1f}"


def _totals(model: Described) -> Iterator[str]:
    stage = f" in the stage {model['stage']}" if model["stage"] else ""
    yield f"{model['parameters']:,} parameters, {model['trainable']:,} trainable{stage}."
    threads = f"{model['threads']} thread{'s' * (model['threads'] > 1)}"
    yield (
        f"A step of {model['batch']:,} rows needs {decimal(model['buffer_bytes'])} for activations "
        f"({model['engine']} engine, {threads})."
    )
    if "step_ms" in model:
        yield (
            f"It takes {_ms(model['step_ms'])} ms, with {model['loss_ms']:.3f} for the loss and "
            f"metrics, and {model['update_ms']:.3f} for the update."
        )
        if model["engine"] == "fused":
            yield "Nodes are timed with kernels cut at their borders; the real step fuses across."
    yield f"Fingerprint {model['fingerprint']}"
