"""The `parallel` section, and the processes that it gathers for one command."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from nncli.diagnostics import NncliError, Report
from nncli.model.layer_types import plugins
from nncli.model.layer_types.registry import layer_types
from nncli.parallel.machine import launched_ranks
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from nncli.recipe.options import Count, Options, check
from nncli.recipe.recipe import Recipe
from nncli.recipe.tree import Item


class ParallelOptions(Options):
    """How the work is divided. Once `shards` is set, `backend` and `workers` change only speed."""

    backend: Literal["auto", "none", "processes", "mpi"] = "auto"
    """`auto` is `mpi` under an MPI launcher, and otherwise goes by the model's work."""
    workers: Count | None = None
    """Processes. Under MPI the launcher decides. Default: by the model's work and the cores."""
    threads: Count | None = None
    """Threads for matrix products, in each process. Default: by their size and the cores."""
    shards: Count | None = None
    """Pieces that each batch is cut into. Their gradients add up. Default: the workers."""


class Launcher(ExitStack):
    """Use it in a `with`, which ends the workers. `group` is MPI's, or else of one until `lead`."""

    def __init__(self, follow: Callable[..., object]) -> None:
        """Workers will call `follow(group, *arguments)`."""
        super().__init__()
        self.group, self._follow = SINGLE_PROCESS, follow
        self._spawned: ProcessGroup | None = None

    def assemble(self, read: Callable[[], Recipe]) -> Recipe:
        """Join MPI, or start the workers that the recipe asks for, before any data is read."""
        try:
            recipe = read()
        except NncliError:
            self.join("auto")  # the other ranks are waiting for this one
            return self.group.run_on_all(partial(_raise, sys.exception()))
        asked = requested_parallelism(recipe, Report())  # the plan reports its faults
        self.join(asked.backend)
        self.spawn(1 if asked.backend == "none" else asked.workers or 1)
        return self.group.run_on_all(lambda: recipe)

    def join(self, backend: str) -> None:
        if backend == "mpi" or (backend == "auto" and launched_ranks()):
            from nncli.parallel.mpi import join_mpi

            self.group = self.enter_context(join_mpi())

    def spawn(self, workers: int) -> None:
        """Start them, unless the team is MPI's. It takes a while, which this does not wait for."""
        if workers > 1 and self.group is SINGLE_PROCESS and not self._spawned:
            from nncli.parallel.processes import spawn_workers

            self._spawned = self.enter_context(spawn_workers(workers, [self._follow.__module__]))

    def lead(self, workers: int, *arguments: Any) -> ProcessGroup:
        """The whole team. Under MPI there are no workers to tell: all ranks run the command."""
        self.spawn(workers)
        if self._spawned:
            code = _layer_modules(), plugins.loaded_files()
            self._spawned.all_gather_object(partial(_begin, *code, self._follow, arguments))
        return self._spawned or self.group


def requested_parallelism(
    recipe: Recipe, report: Report, without: Sequence[str] = ()
) -> ParallelOptions:
    item = recipe.section("parallel") or Item({})
    item = item.without(*without) if without else item
    asked: ParallelOptions | None = check(ParallelOptions, item, recipe.names, report)
    return asked or ParallelOptions.model_construct()


def layers_can_travel() -> bool:
    """A worker cannot import a layer that a script or a notebook has defined."""
    modules = {each.__module__ for each in layer_types().values()} - {*_layer_modules()}
    return all(name.startswith("nncli_plugin_") for name in modules)


def _layer_modules() -> list[str]:
    names = dict.fromkeys(each.__module__ for each in layer_types().values())
    return [x for x in names if x != "__main__" and getattr(sys.modules.get(x), "__spec__", None)]


def _begin(
    modules: Sequence[str],
    files: Sequence[Path],
    follow: Callable[..., object],
    arguments: Sequence[Any],
    group: ProcessGroup,
) -> None:
    for module in modules:
        import_module(module)
    plugins.load_files(files)
    follow(group, *arguments)


def _raise(error: Any) -> Recipe:
    raise error
