"""The metadata tells a file's user all the preprocessing that the graph leaves out."""

from nncli.data.encoders import encoder_from_state
from nncli.export.onnx.fields import description


def test_an_image_with_hot_pixels_says_so():
    def described(**scale):
        scale |= {"levels": [0, 4095], "kinds": ["counts"]}
        state = {"type": "image", "columns": ["x"], "shape": [2, 2, 1], "scale": scale}
        return description(encoder_from_state(state))

    plain = {"type": "image", "columns": ["x"], "levels": [0, 4095]}
    assert described() == plain
    assert described(has_hot_pixels=True) == plain | {"has_hot_pixels": True}
