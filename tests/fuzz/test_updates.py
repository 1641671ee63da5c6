"""These tests give random recipes `updates`, `ema`, `evaluating` and Muon.

Such a recipe must have the properties of any other, which `test_recipes.py` checks.
"""

import random

import pytest

from nncli.recipe.yaml_io.writing import dump_yaml
from tests.fuzz.recipes import Writer
from tests.fuzz.seeds import MANY
from tests.fuzz.test_recipes import check

pytestmark = pytest.mark.extended


class UpdatesWriter(Writer):
    def optimizer(self):
        # With the usual `eps`, the rounding of a gradient of 0 would become a full step.
        muon = {"type": "muon", "eps": 10, "adamw": {"lr": 0.03, "eps": 1}}
        muon |= self.some(nesterov=False, adjust_lr_fn="match_rms_adamw") | {"ns_steps": 2}
        others = [{"type": "sgd", "momentum": 0.5}, {"type": "adam", "eps": 1}]
        return self.pick([muon, *others]) | {"lr": self.pick((0.01, 0.02))}

    def training(self, top, batch):
        options = super().training(top, batch) | {"optimizer": self.optimizer()}
        layers = [name for name, node in top.nodes.items() if isinstance(node, dict)]
        options |= self.some(ema=0.4, evaluating=self.pick(layers))
        if self.maybe(3):
            return options
        rival = {"loss": self.pick(("-target_loss", "sin(out)", "sum(mean_rows(out)**2)"))}
        rival |= self.some(only="out", every=2, optimizer=self.optimizer(), penalty="0.1 * out**2")
        updates = [("fit", {}), ("rival", rival)]
        return options | {"updates": dict(updates[:: self.pick((1, -1))])}


@pytest.mark.parametrize(
    "seed",
    [pytest.param(x, marks=pytest.mark.slow if x else ()) for x in range(MANY)],
)
def test_many_recipes(project, seed):
    example = UpdatesWriter(random.Random(seed)).example()
    print(dump_yaml(example.recipe))
    check(example, project)
