"""The model that MLflow loads may be served, so its rows can name no file."""

import base64
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nncli
from nncli.api.pyfunc import PyfuncModel


def test_pictures_come_as_bytes_and_never_by_name(project):
    pixels = np.random.default_rng(0).integers(256, size=(2, 4, 4, 3), dtype="uint8")
    names = ["a.png", "AAAA"]  # the second is valid base64
    for name, each in zip(names, pixels, strict=True):
        Image.fromarray(each).save(name, "PNG")
    Path("p.csv").write_text("photo\n" + "\n".join(names))
    folder = project.train("""
        engine: numpy
        data: {train: p.csv, fields: {photo: {type: image, size: 4}}}
        model: {y: flatten(photo)}
        outputs: {out: y}
    """).folder
    model = PyfuncModel(run := nncli.load(folder))
    contents = [Path(name).read_bytes() for name in names]
    for cells in (contents, [base64.b64encode(x).decode() for x in contents]):
        found = model.predict(pd.DataFrame({"photo": cells}))
        assert np.array_equal(found["out"].tolist(), run.predict("p.csv")["out"])
    for data in ({"photo": names[:1]}, {"photo": names[1:]}, "p.csv"):
        with pytest.raises(nncli.NncliError):
            model.predict(data)
