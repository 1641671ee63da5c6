"""A pretrained model's preprocessor gives the pixels of `transformers`."""

import json

import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from nncli.data.encoders import encoder_from_state
from tests.tiny_tokenizers import ORACLES, STORED

ARRAYS = load_file(ORACLES / "preprocessing.safetensors")


@pytest.fixture
def field(write):
    def field(settings):
        folder = write(json.dumps(settings), "model/preprocessor_config.json").parent
        return {"x": {"type": "image", "preprocessor": str(folder)}}

    return field


@pytest.mark.parametrize("kind", STORED["processors"])
def test_files_and_arrays_match_transformers(load, npz, write_image, field, kind):
    names = [write_image(f"{x}.png", ARRAYS[f"image/{x}"]).name for x in range(3)]
    fields = field(STORED["processors"][kind])
    data = load("\n".join(["x", *names]), fields)
    assert_allclose(data("x"), ARRAYS[kind], atol=1e-6)
    assert_allclose(load(npz(x=ARRAYS["image/0"][None]), fields)("x"), ARRAYS[kind][:1], atol=1e-6)
    encoder = data.dataset.encoders["x"]
    assert encoder_from_state(json.loads(json.dumps(encoder.state()))) == encoder


def test_a_file_without_a_type_takes_the_models(load, npz, write, field):
    write('{"model_type": "vit"}', "model/config.json")
    data = load(npz(x=ARRAYS["image/0"][None]), field({"size": 8}))
    assert_allclose(data("x"), ARRAYS["ViT"][:1], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"do_pad": True}, "unknown setting `do_pad`"),
        ({"image_processor_type": "DetrImageProcessor"}, "it is for `DetrImageProcessor`"),
        ({"size": {"shortest_edge": 8}}, "one size"),
        ({"size": {"longest_edge": 8}}, "its `size` is"),
    ],
)
def test_an_unknown_setting_is_an_error(load, npz, field, settings, problem):
    fields = field(STORED["processors"]["ViT"] | settings)
    assert problem in load(npz(x=ARRAYS["image/0"][None]), fields).error
