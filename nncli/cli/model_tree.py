"""This module prints the default view of `nncli inspect`: a tree of nodes, with repeats folded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from nncli.cli.terminal import Described, narrowest, out, plain, say, show_table
from nncli.wording import counted

_MOST_SOLUTIONS, _MOST_VALUES = 12, 5
_LETTERS = {"frozen": "F", "part frozen": "f", "shared": "S"}


def show_model(model: Described) -> None:
    """Print the result of `api.inspect`, in a compact form if the terminal is narrow."""
    tree = _Tree(model, is_compact=False)
    if narrowest([*tree.left, *tree.right], tree.rows) > out.width:
        tree = _Tree(model, is_compact=True)
    show_table(tree.left, tree.right, tree.rows)
    say()
    for line in [*tree.legend(), *_totals(model)]:
        out.print(plain(line))
    say(f"Fingerprint {model['fingerprint']}")
    if members := model.get("members"):
        say(f"The totals cover all {len(members)} members. The tree and the step are the first's.")


class _Tree:
    """A `_Tree` lays out the table's rows. Its compact form rounds counts and abbreviates marks."""

    def __init__(self, model: Described, *, is_compact: bool) -> None:
        self._model, self._is_compact = model, is_compact
        self._children: dict[str | None, list[Described]] = {}
        for node in model["nodes"]:
            self._children.setdefault(node["parent"], []).append(node)
        self._sharing = {node["path"]: node["shared"] for node in model["nodes"] if node["shared"]}

        branches = list(self._branches("", None))
        figures = [self._figures(node) for _, node in branches]
        self.left = ["node", "type", "shape"]
        self.right = [key for key in figures[0] if any(each[key] for each in figures)]
        self.rows: list[list[Text | str]] = [
            [plain(each["name"], "dim"), plain("field", "dim"), self._shape(each["shape"])]
            for each in model["fields"]
        ]
        for (label, node), each in zip(branches, figures, strict=True):
            cells = [each[key] for key in self.right]
            self.rows.append([label, self._type(node), self._shape(node["shape"]), *cells])

    def _branches(self, indent: str, parent: Described | None) -> Iterator[tuple[Text, Described]]:
        """Yield each line's label and node, depth first. Equal instances of a repeat share one."""
        folded: list[list[Described]] = []
        for node in self._children.get(parent["path"] if parent else None, []):
            is_instance = parent and (parent["repeat"] or node["type"] == "copy") and folded
            if is_instance and self._outline(node) == self._outline(folded[-1][0]):
                folded[-1].append(node)
            else:
                folded.append([node])
        prefix, gap = f"{parent['path']}." if parent else "", "" if self._is_compact else " "
        fork, pipe, corner = "||`" if out.options.ascii_only else "├│└"
        for run in folded:
            first, last = (node["path"].removeprefix(prefix) for node in (run[0], run[-1]))
            guides = (corner, " ") if run is folded[-1] else (fork, pipe)
            here, below = (guide + gap if parent else "" for guide in guides)
            name = first if len(run) == 1 else f"{first}..{last}, each"
            yield Text.assemble((indent + here, "dim"), plain(name)), run[0]
            yield from self._branches(indent + below, run[0])

    def _outline(self, node: Described) -> list[Any]:
        """Return what must be equal for two instances to fold into one line."""
        inner = [self._outline(each) for each in self._children.get(node["path"], [])]
        return [node["shape"], node["parameters"], node["trainable"], self._marks(node), inner]

    def _marks(self, node: Described) -> list[str]:
        is_shared = node["path"] in self._sharing or node["path"] in self._sharing.values()
        marks = ["shared"] if is_shared else []
        if node["trainable"] < node["parameters"]:
            marks.append("frozen" if node["frozen"] else "part frozen")
        return marks

    def _type(self, node: Described) -> Text:
        name = "expr" if self._is_compact and node["type"] == "expression" else node["type"]
        text = plain(name + (f" x{node['repeat']}" if node["repeat"] else ""))
        if marks := self._marks(node):
            shown = "".join(map(_LETTERS.__getitem__, marks)) if self._is_compact else None
            text.append(f" {shown or ', '.join(marks)}", "cyan")
        return text

    def _shape(self, shape: Sequence[int]) -> str:
        listed = ",".join(map(str, shape))
        return listed if self._is_compact and shape else f"[{listed}]"

    def _figures(self, node: Described) -> dict[str, str]:
        """Return a node's counts and times as text, by column heading."""
        size = node["activation_bytes"] * self._model["batch"]
        own = node["self_ms"] if node["path"] in self._children else None
        times = [_ms(each) for each in (node["forward_ms"], node["backward_ms"], own)]
        if self._is_compact:
            counts = (_rounded(n) for n in (node["parameters"], node["buffers"], size))
            names = ("params", "bufs", "bytes", "fwd", "bwd", "own")
        else:
            counts = (f"{n:,}" if n else "" for n in (node["parameters"], node["buffers"]))
            times.insert(0, _bytes(size) if size else "")
            names = ("params", "buffers", "memory", "fwd ms", "bwd ms", "own ms")
        return dict(zip(names, [*counts, *times], strict=True))

    def legend(self) -> Iterator[str]:
        """Yield the notes under the table: abbreviations, shared parameters and fitted layers."""
        if self._is_compact:
            used = {mark for node in self._model["nodes"] for mark in self._marks(node)}
            keys = [f"{key}: {mark}." for mark, key in _LETTERS.items() if mark in used]
            if "step_ms" in self._model:
                keys.append("Times are in ms.")
            if keys:
                yield " ".join(keys)
        for path, owner in self._sharing.items():
            yield f"{path} shares the parameters of {owner}."
        solved = [node for node in self._model["nodes"] if node.get("solution")]
        for node in solved[:_MOST_SOLUTIONS]:
            yield f"{node['path']}: {_solution(node['solution'])}"
        if hidden := solved[_MOST_SOLUTIONS:]:
            yield f"{len(hidden):,} more are solved: `--select` or `--json` shows them."


def _solution(solution: Described) -> str:
    """Summarise a fitted layer's solution in one line."""

    def listed(name: str, values: Any) -> str:
        if not isinstance(values, list):
            return f"{name} {values}"
        shown = ", ".join(f"{value:.3g}" for value in values[:_MOST_VALUES])
        total = f" ({sum(values):.1%} in all)" if name == "explained_variance" else ""
        more = ", ..." if len(values) > _MOST_VALUES else ""
        return f"{name.replace('_', ' ')} {shown}{more}{total}"

    return "; ".join(listed(*entry) for entry in solution.items() if entry[0] != "spectrum")


def _rounded(count: float, separator: str = "") -> str:
    """Format a count to three digits with an SI prefix, as in "1.25M"."""
    for prefix in ("", "k", "M", "G", "T"):  # noqa: B007 (the last one is the result)
        if count < 999.5:
            break
        count /= 1000
    return f"{count:.3g}{separator}{prefix}" if count else ""


def _bytes(count: int) -> str:
    return f"{_rounded(count, ' ') or '0 '}B"


def _ms(time: float | None) -> str:
    if not time:
        return ""
    decimals = sum(time < limit for limit in (1, 10, 100))
    return f"{time:.{decimals}f}"


def _totals(model: Described) -> Iterator[str]:
    """Yield the lines on the whole model: its parameters, memory and step time."""
    stage = f" in the stage {model['stage']}" if model["stage"] else ""
    buffers = f"; {model['buffers']:,} in buffers" if model["buffers"] else ""
    yield f"{model['parameters']:,} parameters, {model['trainable']:,} trainable{stage}{buffers}."
    work = "A training step" if model["trains"] else "There is nothing to train. A forward pass"
    threads = counted(model["threads"], "thread")
    yield (
        f"{work} of {model['batch']:,} rows needs {_bytes(model['buffer_bytes'])} "
        f"({model['engine']} engine, {threads})."
    )
    if "step_ms" in model:
        shares = {"rows": "data_ms", "nodes": "nodes_ms", "loss": "loss_ms", "update": "update_ms"}
        listed = ", ".join(
            f"{name} {_ms(model[key])}" for name, key in shares.items() if model[key]
        )
        yield f"It takes {_ms(model['step_ms'])} ms; apart: {listed}."
        if model["engine"] == "fused":
            yield "Nodes are timed with kernels cut at their borders; the real step fuses across."
