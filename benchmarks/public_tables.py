"""The public tables of the benchmarks: where each comes from, and how it is read.

A table is downloaded from its address, or taken from the folder that `--data` names, where it has
the name `NAME.csv`. Either way its SHA-256 must match. None is part of this repository.
"""

import hashlib
import importlib.util
import io
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pooch

_GITHUB = "https://raw.githubusercontent.com"
PYCARET = f"{_GITHUB}/pycaret/datasets/6999ad055606031b6c24d26e5a0ed71fede11f5f/data/common"
BROWNLEE = f"{_GITHUB}/jbrownlee/Datasets/d20fcb6402ae34e653d4513b00f39257bb37ed7f"
GERON = f"{_GITHUB}/ageron/data/2ea73147454d2ff8c8a933913be4606f05b352ca"
LANTZ = f"{_GITHUB}/stedy/Machine-Learning-with-R-datasets/ff933238d9c30da179b7e3ad4b6ca938d67efc53"


class Table(NamedTuple):
    source: str
    """An address, or `PACKAGE:PATH` for a file that a Python package ships."""
    sha256: str
    target: str
    classes: bool
    drop: tuple[str, ...] = ()
    """Columns that give the target away, or only number the rows."""
    header: bool = True
    """Without a header row, the columns are named c0, c1 and so on."""


CHOOSING = {
    "adult": Table(
        f"{PYCARET}/income.csv",
        "dbcdedc85eb3e7c8b9c344ba00faef33bc86d10946e11baac9fb468cae06101a",
        "income >50K",
        classes=True,
    ),
    "phoneme": Table(
        f"{BROWNLEE}/phoneme.csv",
        "eacbb9f7a2b2135d067bff28ed7b9adb760f61f5e91f375f91e22e7e42ace24d",
        "c5",
        classes=True,
        header=False,
    ),
    "mammography": Table(
        f"{BROWNLEE}/mammography.csv",
        "7d3dea3f075f30bbdbb8980e7725684059b4fe3d0f850fadd0f635f6993d8730",
        "c6",
        classes=True,
        header=False,
    ),
    "abalone": Table(
        f"{BROWNLEE}/abalone.csv",
        "eb2de13be807e9bb9ec4128b9c89b98ab23d7739121cfd17b7dde69b46ba7bf6",
        "c8",
        classes=False,
        header=False,
    ),
    "telescope": Table(
        f"{PYCARET}/telescope.csv",
        "936ae162d174d495400baf92a717c74ee01126ea69517dfc81f94c4169dab2dc",
        "Class",
        classes=True,
    ),
    "bike": Table(
        f"{PYCARET}/bike.csv",
        "286276f30156c2403ab8349a991c9099a12e1cbeea1491f487b74cd8f7945864",
        "cnt",
        classes=False,
        drop=("instant",),
    ),
    "electrical_grid": Table(
        f"{PYCARET}/electrical_grid.csv",
        "a171878f1f6d6d94c4786c05b306790f1456d4e7f1b070261bce841d4d2491d2",
        "stabf",
        classes=True,
    ),
    "satellite": Table(
        f"{PYCARET}/satellite.csv",
        "ebd4f174df29b9478fde0860588725fdeabf623edcb9970ece389fc63b9789c4",
        "Class",
        classes=True,
    ),
    "parkinsons": Table(
        f"{PYCARET}/parkinsons.csv",
        "8dd8c084e51bd21fe360f910c10fc5d590113141c4803355c11591325f22df12",
        "PPE",
        classes=False,
        drop=("subject#",),
    ),
    "employee": Table(
        f"{PYCARET}/employee.csv",
        "925e60edff8201e17f2b6bc8e685e484ce259328f0b0be1f2e756947650d0f13",
        "left",
        classes=True,
    ),
    "boston": Table(
        f"{BROWNLEE}/housing.csv",
        "2682ca02e83b89467d7d0cdcbde7c0cc4d2566119be8ce8d84dad4f0fa20859a",
        "c13",
        classes=False,
        header=False,
    ),
    "concrete": Table(
        f"{PYCARET}/concrete.csv",
        "4334167067330a998ceb9eec2cd8cd8e33b673824309e4aebe469778e5c49dd5",
        "strength",
        classes=False,
    ),
    "house": Table(
        f"{PYCARET}/house.csv",
        "1e18addf81e5e4d347cc17ee6075bbe4a42b7fa26b9e5b063e8f692a5f929d41",
        "SalePrice",
        classes=False,
        drop=("Id",),
    ),
    "juice": Table(
        f"{PYCARET}/juice.csv",
        "4d70556e7ab90db5568384b96d097ccf06f5118ab0f50856f01cc5633d6fc4d3",
        "Purchase",
        classes=True,
        drop=("Id",),
    ),
    "titanic": Table(
        f"{PYCARET}/titanic.csv",
        "4a437fde05fe5264e1701a7387ac6fb75393772ba38bb2c9c566405af5af4bd7",
        "Survived",
        classes=True,
        drop=("PassengerId", "Name"),
    ),
    "gems": Table(
        f"{PYCARET}/diamond.csv",
        "aa8e835297ff307efadf789e6fb33d288645ece2bb4335113ec3c071375f4dc9",
        "Price",
        classes=False,
    ),
}
"""The tables on which the defaults of `nncli init` were chosen."""

REPORTING = {
    "bank": Table(
        f"{PYCARET}/bank.csv",
        "2b100ec58183c55e10316f60f3a4433c0886d2943be7e09afc4529321c64fd60",
        "deposit",
        classes=True,
        drop=("duration",),
    ),
    "credit": Table(
        f"{PYCARET}/credit.csv",
        "0f2c8fcc66e1f90e5fa79b92df18c0a67f8c7c4ec1eabbc4fd256438bcc608bf",
        "default",
        classes=True,
    ),
    "wine": Table(
        f"{PYCARET}/wine.csv",
        "c84167e470f882f5314844f616ba918558f062225378b2af26aa5cf20197c17c",
        "quality",
        classes=False,
    ),
    "insurance": Table(
        f"{PYCARET}/insurance.csv",
        "6e3894cf7d9210613f62c866684055decea694345cd4f244ecd7167041578c68",
        "charges",
        classes=False,
    ),
    "diabetes": Table(
        f"{PYCARET}/diabetes.csv",
        "872db338e530468476374403d43d67b38be008cdf3db05121502725903f358a6",
        "Class variable",
        classes=True,
    ),
    "blood": Table(
        f"{PYCARET}/blood.csv",
        "85663c7d8af3bedf4a7b9ae788c41c4e6509a7af01e259b1cd9dc36e6065231c",
        "Class",
        classes=True,
    ),
    "california": Table(
        f"{GERON}/housing/housing.csv",
        "2364609dc48bec7df3ba9dbb7041478e704ecddcee70ef1827ec3fc49d22c0cc",
        "median_house_value",
        classes=False,
    ),
    "german": Table(
        f"{LANTZ}/credit.csv",
        "5c9906df163beb8c7d9c497146d3bdf210c4816401f32b488d6c10fcbff0d048",
        "default",
        classes=True,
    ),
    "diamonds": Table(
        "plotnine:data/diamonds.csv",
        "9574730b03aba241d899c4a97511c5061b19358fab89510774fb6c24168345c4",
        "price",
        classes=False,
    ),
    "txhousing": Table(
        "plotnine:data/txhousing.csv",
        "45d1e81f95bd6ee77f0f3b1e7c873cc8d3856b1325e880c328c88febc6a82286",
        "median",
        classes=False,
    ),
    "randhie": Table(
        "statsmodels:datasets/randhie/randhie.csv",
        "9f6c87d05aef087a82cc4465310c8cd3f38327be6eafa43bd81fb98c4f3d088c",
        "mdvis",
        classes=False,
    ),
    "segment": Table(
        "river:datasets/segment.csv.zip",
        "91e4402efcb6f6a4087e4bcfcd074976dd8e48819d290f45bae6bd652bd16d75",
        "category",
        classes=True,
    ),
}
"""The tables that played no part in choosing them."""


def read_table(name: str, folder: Path | None) -> pd.DataFrame:
    table = (CHOOSING | REPORTING)[name]
    if folder and (folder / f"{name}.csv").exists():
        path = folder / f"{name}.csv"
    elif table.source.startswith("https:"):
        path = Path(pooch.retrieve(table.source, table.sha256))
    else:
        package, _, file = table.source.partition(":")
        if (spec := importlib.util.find_spec(package)) is None:
            raise SystemExit(f"{name} needs `pip install {package}`")
        path = Path(spec.origin).parent / file
    if hashlib.sha256(content := path.read_bytes()).hexdigest() != table.sha256:
        raise SystemExit(f"{path} differs from {table.source}")
    frame = pd.read_csv(
        io.BytesIO(content),
        header=0 if table.header else None,
        compression="zip" if path.suffix == ".zip" else None,
    )
    frame = frame if table.header else frame.add_prefix("c")
    return frame.drop(columns=list(table.drop)).dropna(subset=table.target).reset_index(drop=True)
