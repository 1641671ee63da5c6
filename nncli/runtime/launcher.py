"""This module starts the processes of one command, and runs one function on all of them.

It also defines the recipe's `parallel` section, which says how many there should be.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from nncli.diagnostics import NncliError, Report
from nncli.model.layer_types import plugins
from nncli.model.layer_types.base import layer_types
from nncli.parallel.machine import launched_ranks
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from nncli.recipe.options import Count, Options, check
from nncli.recipe.recipe import Recipe
from nncli.recipe.tree import Item

Job = TypeVar("Job")
Result = TypeVar("Result")
RankFunction = Callable[[ProcessGroup, Job, Sequence[Any]], Result]
"""A function of the process group, the job and the callbacks, which every rank runs."""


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
    """A `Launcher` joins MPI or spawns workers, and ends them when its `with` block ends.

    Spawned workers import the module `preload` while this process is still reading its data.
    """

    def __init__(self, preload: str) -> None:
        super().__init__()
        self.group = SINGLE_PROCESS
        """The processes that run the whole command: MPI's ranks, or else this one alone."""
        self._preload = preload
        self._spawned: ProcessGroup | None = None

    @property
    def size(self) -> int:
        """The number of ranks that `run` will use."""
        return (self._spawned or self.group).size

    @property
    def backend(self) -> str:
        return (self._spawned or self.group).backend

    def start(self, read: Callable[[], Recipe]) -> Recipe:
        """Read the recipe, and join MPI or spawn the workers that it asks for."""
        try:
            recipe = read()
        except NncliError:
            self.join("auto")  # the other ranks are waiting for this one
            return self.group.run_on_all(partial(_raise, sys.exception()))
        asked = requested_parallelism(recipe, Report())  # the plan reports its errors
        self.join(asked.backend)
        self.spawn(1 if asked.backend == "none" else asked.workers or 1)
        return self.group.run_on_all(lambda: recipe)

    def join(self, backend: str) -> None:
        """Join the MPI job if `backend` says so, or is `auto` and an MPI launcher started us."""
        if backend == "mpi" or (backend == "auto" and launched_ranks()):
            from nncli.parallel.mpi import join_mpi

            self.group = self.enter_context(join_mpi())

    def spawn(self, ranks: int) -> None:
        """Start worker processes in the background, unless MPI or an earlier call provides them."""
        if ranks > 1 and self.group is SINGLE_PROCESS and not self._spawned:
            from nncli.parallel.processes import spawn_workers

            self._spawned = self.enter_context(spawn_workers(ranks, [self._preload]))

    def run(
        self,
        function: RankFunction[Job, Result],
        job: Job | None,
        root_callbacks: Sequence[Any] = (),
    ) -> Result:
        """Call `function(group, job, callbacks)` on every rank, and return this rank's result.

        Spawned workers, and MPI ranks whose `job` is None, get a copy of rank 0's. Only rank 0
        gets the callbacks.
        """
        if self._spawned:
            main = partial(_worker_main, _layer_modules(), plugins.loaded_files(), function)
            self._spawned.all_gather_object(main)
        group = self._spawned or self.group
        return function(group, _shared_job(group, job), () if group.rank else root_callbacks)


def _shared_job(group: ProcessGroup, own: Job | None) -> Job:
    """Return this rank's job, or else a copy of rank 0's."""
    copy = group.broadcast(own) if any(group.all_gather_object(own is None)) else own
    return cast("Job", copy if own is None else own)


def _worker_main(
    modules: list[str], files: Sequence[Path], function: RankFunction[Any, Any], group: ProcessGroup
) -> None:
    """Register rank 0's layer types from `modules` and plug-in `files`, and run `function`."""
    for module in modules:
        import_module(module)
    plugins.load_files(files)
    function(group, _shared_job(group, None), ())


def requested_parallelism(
    recipe: Recipe, report: Report, without: Sequence[str] = ()
) -> ParallelOptions:
    """Read the `parallel` section, ignoring the keys in `without`. On errors, return defaults."""
    item = recipe.section("parallel") or Item({})
    item = item.without(*without) if without else item
    asked: ParallelOptions | None = check(ParallelOptions, item, recipe.names, report)
    asked = asked or ParallelOptions.model_construct()
    if recipe.needs_xla and asked.backend == "auto" and not asked.workers:
        return asked.model_copy(update={"workers": 1})  # which has all the cores or GPUs
    return asked


def layers_are_importable() -> bool:
    """Return whether workers can import every layer type, unlike one defined in a notebook."""
    modules = {each.__module__ for each in layer_types().values()} - {*_layer_modules()}
    return all(name.startswith("nncli_plugin_") for name in modules)


def _layer_modules() -> list[str]:
    """Return the importable modules that define layer types."""
    names = dict.fromkeys(each.__module__ for each in layer_types().values())
    return [x for x in names if x != "__main__" and getattr(sys.modules.get(x), "__spec__", None)]


def _raise(error: Any) -> Recipe:
    raise error
