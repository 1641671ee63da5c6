"""These tests mix fitted and trained layers, with stages, `fit`, `copies`, `online` and `load`."""

import numpy as np
import pytest

from nncli import api

random = np.random.default_rng(0)
X = random.normal(size=(48, 4)) * [8, 4, 0.5, 0.1] + 3
Y = X @ random.normal(size=4) / 8
HEAD = """
dtype: float64
data: {train: data.npz, fields: {x: {type: number}, y: {type: number}}}
outputs: {y: out}
"""
WHITENED = """
model:
  white: {type: pca, variance: 0.95, whiten: true}
  out: {type: dense, units: 1}
train: {epochs: 2, optimizer: {type: adamw, weight_decay: 0.5}}
"""
LEARNED = """
model:
  hidden: {type: dense, units: 3}
  noisy: {type: dropout, rate: 0.5}
  scaled: {type: standardize}
  out: {type: dense, units: 1}
train: {epochs: 2, batch: 16, optimizer: {type: sgd, lr: 0.05}}
"""
TILES = """
model:
  tiles:
    type: clone
    from: reshape(x, [2, 2])
    body: {scaled: {type: standardize}, mix: {type: dense, units: 1}}
  out: sum(tiles)
"""


@pytest.fixture(autouse=True)
def data(project):
    return project.data(x=X, y=Y)


def hidden(tensors):
    return X @ tensors["hidden.weight"].T + tensors["hidden.bias"]


def opened(path, **options):
    described = api.inspect(api.open_for_inspection(path, **options), timings=False)
    return {node["path"]: node for node in described["nodes"]}


def test_a_size_from_the_data_reaches_later_layers_and_training_leaves_the_solution(project, data):
    run = project.train(HEAD + WHITENED, html=True)
    assert run.tensors["out.weight"].shape == (1, 2) and run.summary["steps"] == 4
    assert (run.folder / "report.html").exists()
    white = api.predict(run.folder, data, outputs=["white"])["white"]
    np.testing.assert_allclose(np.cov(white.T), np.eye(2), atol=1e-12)


def test_validate_passes_while_a_size_is_unknown(project):
    assert project.errors(HEAD + WHITENED) == project.errors(HEAD + WHITENED, data=False) == []


def test_without_data_no_width_is_too_large(project):
    recipe = """
        data: {train: absent.csv, fields: {x: {type: features}}}
        model: {wide: {type: expand}, parts: {type: pca, units: 3}}
    """
    assert project.errors(recipe, data=False) == []


def test_inspect_gives_the_spectrum_of_a_recipe_and_of_a_run(project):
    variances = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    for path in (project.recipe(HEAD + WHITENED), project.train(HEAD + WHITENED).folder):
        solution = opened(path)["white"]["solution"]
        assert solution["spectrum"] == pytest.approx(variances)
        assert solution["explained_variance"] == pytest.approx(variances[:2] / variances.sum())


def test_a_loaded_pca_predicts_the_same_and_is_solved_again_only_by_fit(project):
    first = project.train(HEAD + WHITENED, out="first")
    other = project.data(x=X + 1, y=Y)
    loaded = project.train(HEAD + WHITENED, "load=first", "train.epochs=0")
    found, expected = (api.predict(run.folder, other)["y"] for run in (loaded, first))
    np.testing.assert_array_equal(found, expected)
    again = project.train(HEAD + WHITENED, "load=first", "train.fit=white")
    np.testing.assert_allclose(again.tensors["white.mean"], X.mean(axis=0) + 1)


def test_a_loaded_projection_gets_its_inverse_and_a_partial_one_is_solved(project):
    model = "model: {slow: {type: sfa}, out: sum(slow)}"
    project.weights({"slow.mean": np.zeros(4), "slow.weight": 2 * np.eye(2, 4)})
    run = project.train(HEAD + model, "load=start.safetensors")
    np.testing.assert_allclose(run.tensors["slow.inverse"], np.eye(4, 2) / 2)
    project.weights({"slow.weight": 2 * np.eye(2, 4)})
    run = project.train(HEAD + model, "load=start.safetensors")
    assert "solved afresh" in run.events[0].message
    np.testing.assert_allclose(run.tensors["slow.mean"], X.mean(axis=0))


def test_gradients_pass_through_and_fit_solves_on_learned_features(project):
    before = project.train(HEAD + LEARNED, "train.epochs=0").tensors
    stale = project.train(HEAD + LEARNED).tensors
    assert abs(stale["hidden.weight"] - before["hidden.weight"]).min() > 1e-6
    np.testing.assert_allclose(stale["scaled.mean"], hidden(before).mean(axis=0))
    for key in ("fit", "reset"):
        stages = f"train.stages={{learn: {{}}, solve: {{{key}: scaled, epochs: 0}}}}"
        fresh = project.train(HEAD + LEARNED, stages).tensors
        np.testing.assert_allclose(1 / fresh["scaled.weight"], hidden(stale).std(axis=0, ddof=1))


@pytest.mark.parametrize("shards", [1, 3])
def test_online_solves_from_each_batch_as_the_weights_then_were(project, shards):
    sets = ["model.scaled.online=true", "train.shuffle=false", f"parallel.shards={shards}"]
    seen = [project.train(HEAD + LEARNED, *sets, f"train.steps={n}").tensors for n in (3, 4, 5)]
    rows = np.concatenate([hidden(each)[16 * n : 16 * n + 16] for n, each in enumerate(seen)])
    tensors = project.train(HEAD + LEARNED, *sets).tensors
    np.testing.assert_allclose(tensors["scaled.mean"], rows.mean(axis=0))
    np.testing.assert_allclose(1 / tensors["scaled.weight"], rows.std(axis=0, ddof=1))


def test_online_sfa_keeps_time_under_shuffling_and_rests_when_frozen(project):
    sets = [
        "model.scaled={type: sfa, online: true}",
        "train={freeze: hidden, optimizer: {lr: 1e-6}}",
    ]
    project.train(HEAD + LEARNED, *sets, "train.epochs=0", out="first")
    project.data(x=X**2, y=Y)
    solved = project.train(HEAD + LEARNED, *sets, "train.epochs=0").tensors
    online = project.train(HEAD + LEARNED, *sets, "load=first").tensors
    np.testing.assert_allclose(online["scaled.weight"], solved["scaled.weight"])
    frozen = project.train(HEAD + LEARNED, *sets, "load=first", "train.freeze=[hidden, scaled]")
    np.testing.assert_allclose(frozen.tensors["scaled.mean"], hidden(solved).mean(axis=0))


def test_copies_start_from_the_shared_tensors_and_are_tied_by_averaging_or_solving(project, data):
    stages = ["shared: {}", "apart: {copies: {tiles: true}, epochs: 0}", "own: {fit: tiles}"]
    stages.append("tied: {copies: {tiles: false}, epochs: 0}")
    runs = [
        project.train(HEAD + TILES + f"train: {{epochs: 1, stages: {{{', '.join(stages[:n])}}}}}")
        for n in (1, 2, 3, 4)
    ]
    shared, apart, own, tied = (run.tensors for run in runs)
    for name, tensor in shared.items():
        for copy in "01":
            np.testing.assert_array_equal(apart[name.replace("tiles", f"tiles.{copy}")], tensor)
    np.testing.assert_allclose(own["tiles.1.scaled.mean"], X[:, 2:].mean(axis=0))
    weights = own["tiles.0.mix.weight"], own["tiles.1.mix.weight"]
    assert (weights[0] != weights[1]).all()
    np.testing.assert_allclose(tied["tiles.mix.weight"], np.mean(weights, axis=0))
    np.testing.assert_allclose(1 / tied["tiles.scaled.weight"], X.reshape(-1, 2).std(0, ddof=1))
    np.testing.assert_allclose(*(api.predict(run.folder, data)["y"] for run in runs[:2]))
    assert "tiles.1.mix" in opened(runs[2].folder)
    assert "tiles.mix" in opened(runs[2].folder, stage="shared")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.copies={tile: true}", "`tile` is not a clone"),
        ("train.fit=tiles.mix", "`tiles.mix` matches no fitted layer"),
    ],
)
def test_a_wrong_target_is_an_error(project, setting, message):
    assert [x.message for x in project.errors(HEAD + TILES, "train.epochs=1", setting)] == [message]


def test_resuming_in_mid_epoch_keeps_copies_and_what_online_has_gathered(project):
    stages = "{shared: {steps: 1}, apart: {copies: {tiles: true}, steps: 7}}"
    recipe = project.recipe(HEAD + TILES + f"train: {{batch: 16, stages: {stages}}}")
    sets = ["model.tiles.body.slow={type: sfa, online: true}"]
    whole = project.train(recipe, *sets).tensors
    broken = project.train(recipe, *sets, "train.stages.apart.steps=4")
    api.train(recipe, api.Overrides(sets), out=broken.folder, resume=True, html=False)
    for name, tensor in broken.tensors.items():
        np.testing.assert_array_equal(tensor, whole[name])


def test_without_data_any_copy_may_be_named(project):
    model = (
        "model: {tiles: {type: clone, copies: true, from: 'x[:, None]', body: {a: {type: pca}}},"
    )
    recipe = HEAD + model + " out: tiles.2.a}\ntrain: {fit: tiles.3}"
    assert project.errors(recipe, data=False) == project.errors(recipe) == []


def test_ridge_takes_a_scalar(project):
    project.data(x=Y, y=2 * Y + 1)
    tensors = project.train(HEAD + "model: {out: {type: ridge, target: y, alpha: 0}}").tensors
    assert (tensors["out.weight"].item(), tensors["out.bias"].item()) == pytest.approx((2, 1))
