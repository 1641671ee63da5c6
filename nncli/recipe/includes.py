"""This module reads recipe files, and the files that they include."""

from __future__ import annotations

import json
import os
from pathlib import Path

from nncli.diagnostics import NncliError, Report, Span, did_you_mean, suggest
from nncli.locations import shipped
from nncli.recipe.options import FilePath, Text, check
from nncli.recipe.substitution import VERBATIM
from nncli.recipe.tree import Item
from nncli.recipe.yaml_io.reading import MAX_CHARACTERS, parse_yaml

MAX_INCLUDES = 100
SHIPPED = "nncli:"


class RecipeLoader:
    """A `RecipeLoader` turns files into the mappings to merge, each after those it includes.

    An error here leaves nothing worth checking, so it raises NncliError with the report so far.
    """

    def __init__(self, report: Report) -> None:
        self._report = report
        self._included = 0
        self._open: dict[Path, str] = {}

    def load_file(self, path: Path, name: str, span: Span | None = None) -> list[Item]:
        """Load the file that messages call `name`. `span` is the `include` that asks for it."""
        real = Path(os.path.realpath(path))
        if real in self._open:
            names = [*self._open.values()][[*self._open].index(real) :]
            cycle = " -> ".join([*names, name])
            raise self._stop(f"`{name}` includes itself: {cycle}", span, "remove this `include`")
        self._open[real] = name
        trees = self.load_text(self._read(path, name, span), name, path.absolute().parent)
        del self._open[real]
        return trees

    def load_argument(self, path: Path) -> list[Item]:
        """Load the file of a `--with` argument, which may be a shipped one."""
        if path.as_posix().startswith(SHIPPED):
            return self.load_text(f"include: {json.dumps(path.as_posix())}", "--with", Path())
        return self.load_file(path, str(path))

    def load_text(self, text: str, name: str, folder: Path) -> list[Item]:
        tree = parse_yaml(text, name, folder, self._report)
        if tree is None:
            raise NncliError.of(self._report.diagnostics)
        if tree.value is None:
            return [Item({}, tree.span, folder=folder)]
        if not isinstance(tree.value, dict):
            raise self._stop(
                f"a recipe must be a mapping, not {tree.describe()}",
                tree.span,
                "write sections such as `data:` and `model:`; `nncli init` drafts them",
            )
        return self.load_tree(tree)

    def load_tree(self, tree: Item) -> list[Item]:
        """Return the mappings that `tree` includes, and then `tree` without its `include`."""
        trees = []
        if include := tree.given("include"):
            for entry in include.value if isinstance(include.value, list) else [include]:
                trees += self.load_file(*self._locate(entry), entry.span)
        return [*trees, tree.without("include")]

    def _locate(self, entry: Item) -> tuple[Path, str]:
        """Return the file that an entry of `include` means, and its name in messages."""
        self._included += 1
        if self._included > MAX_INCLUDES:
            message = f"more than {MAX_INCLUDES} files are included"
            raise self._stop(message, entry.span, "include each file once")
        path = check(FilePath, entry, VERBATIM, self._report)
        if path is None:
            raise NncliError.of(self._report.diagnostics)
        text = check(Text, entry, VERBATIM, self._report)
        if not text.startswith(SHIPPED):
            return path, str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)

        folder = shipped("configs")
        files = sorted(folder.rglob("*.yaml"))
        known = {each.relative_to(folder).with_suffix("").as_posix(): each for each in files}
        if (name := text.removeprefix(SHIPPED)) not in known:
            raise self._stop(f"nncli ships no `{text}`", entry.span, suggest(name, known))
        return known[name], text

    def _read(self, path: Path, name: str, span: Span | None) -> str:
        try:
            with path.open(encoding="utf-8-sig") as file:
                return file.read(MAX_CHARACTERS + 1)
        except FileNotFoundError:
            nearest = did_you_mean(path.name, (each.name for each in path.parent.glob("*.y*ml")))
            advice = nearest or f"looked in {path.absolute().parent}"
            raise self._stop(f"there is no file `{name}`", span, advice) from None
        except OSError as error:
            message = f"can't read `{name}`: {str(error.strerror).lower()}"
            raise self._stop(message, span, "name a YAML file that you may read") from None
        except UnicodeDecodeError:
            raise self._stop(f"`{name}` is not UTF-8 text", span, "save it as UTF-8") from None

    def _stop(self, message: str, span: Span | None, help: str) -> NncliError:
        """Add an error to the report, and return the exception that ends the reading."""
        self._report.error(message, span, help=help)
        return NncliError.of(self._report.diagnostics)
