"""This module finds out what kind of pretrained model `init --model` names."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from nncli.diagnostics import NncliError
from nncli.model.pretrained.family import Family, find_family, read_family
from nncli.sources.hub import CONFIG_FILE, Repository


@dataclass(frozen=True)
class BaseModelInfo:
    """`BaseModelInfo` describes the pretrained model that a draft starts from."""

    source: str | Path
    family: Family
    is_sentence_model: bool

    @classmethod
    def read(cls, given: str) -> BaseModelInfo:
        """Read the config of `hf://owner/name[@revision]`, or of a folder."""
        source = given if given.startswith("hf://") else Path(given).expanduser()
        repository = Repository(source).pinned()
        config = repository.json(CONFIG_FILE)
        if not isinstance(config, dict) or not isinstance(name := config.get("model_type"), str):
            advice = "give a model that was saved by `transformers`"
            raise NncliError(f"the config.json of `{given}` has no `model_type`", help=advice)
        family = read_family(find_family(name, {}))
        return cls(source, family, bool(family.vocabulary and repository.find("modules.json")))

    @property
    def takes_pictures(self) -> bool:
        return self.family.channels is not None

    @property
    def writes_text(self) -> bool:
        return self.family.logits is not None

    def unsuited(self, problem: str, help: str) -> NncliError:
        """Return the error for data that does not suit the model."""
        kind = "a language model" if self.writes_text else "an encoder of texts"
        kind = "a model of pictures" if self.takes_pictures else kind
        return NncliError(f"`{self.source}` is {kind}, but {problem}", help=help)
