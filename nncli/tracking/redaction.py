"""This module takes secrets and rows of data out of what a tracker is given."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nncli.diagnostics import Report, printable
from nncli.recipe.recipe import without_pretrained_option
from nncli.recipe.yaml_io.reading import parse_yaml
from nncli.recipe.yaml_io.writing import dump_yaml
from nncli.tracking.tracker import Setting

_HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(?i)passw(or)?d|secret|credential|authorization|(api|access|private)_?key|(^|[_.])token$"
)
_URL = re.compile(
    r"(?s)(?P<scheme>[A-Za-z][\w+.-]*://)(?:[^/]*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*).*"
)
_URL_IN_TEXT = re.compile(r"[A-Za-z][\w+.-]{0,30}://\S+")
# Sections are kept by name, so that a new one stays out until it is known to be safe.
_SECTIONS_WITHOUT_ROWS = ("Scores", "Search", "Learning curves", "Columns", "Graph")


def without_url_secrets(text: str) -> str:
    """Shorten each URL in a text."""
    return _URL_IN_TEXT.sub(lambda found: _short_url(found[0]), text)


def _short_url(text: str) -> str:
    """Drop a URL's user, password and query. On the web, its folders may be a secret link too."""
    if not (url := _URL.fullmatch(text)):
        return text
    path = url["path"]
    if url["scheme"].lower().startswith("http") and path.count("/") > 1:
        path = f"/.../{path.rpartition('/')[2]}"
    return url["scheme"] + url["host"] + path


def recipe_settings(recipe: str) -> dict[str, Setting]:
    """Return the settings of a resolved recipe, but for those that follow from a base model."""
    plain = without_pretrained_option(_redacted(_parsed(recipe)), "config")
    return flat_settings({key: x for key, x in plain.items() if key != "families"})


def flat_settings(settings: Mapping[str, Any]) -> dict[str, Setting]:
    """Return each value under the key that `--set` takes, without secrets. A list becomes JSON."""
    return dict(each for key, value in settings.items() for each in _flattened(key, value))


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Setting]]:
    if isinstance(value, dict) and value:
        for name, each in value.items():
            yield from _flattened(f"{key}.{name}", each)
    elif isinstance(value := _without_secrets(key, value), str | int | float):
        yield key, value
    else:
        yield key, json.dumps(value, ensure_ascii=False)


def _without_secrets(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_secrets(name, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_secrets(key, each) for each in value]
    if not isinstance(value, str):
        return value
    is_secret = _SECRET_NAME.search(key.rpartition(".")[2])
    return _HIDDEN if is_secret else without_url_secrets(_short_url(value))


def redacted_recipe(recipe: str) -> str:
    """Return a recipe that builds the same model, without secrets. Most are unchanged."""
    redacted = _redacted(plain := _parsed(recipe))
    return recipe if redacted == plain else dump_yaml(redacted)


def _redacted(recipe: dict[str, Any]) -> dict[str, Any]:
    """Redact only the options of downloads and layers. Names, labels and prompts decide results."""

    def redacted(plain: Any, has_layers: bool) -> Any:
        if isinstance(plain, list):
            return [redacted(each, has_layers) for each in plain]
        if not isinstance(plain, dict) or (kind := plain.get("type")) == "pretrained":
            return plain  # a base model's `config` has keys such as `pad_token`
        is_layer = has_layers and isinstance(kind, str) and kind not in recipe.get("blocks", ())
        return {
            key: (_HIDDEN if _SECRET_NAME.search(key) else _short_url(value))
            if isinstance(value, str) and (is_layer or "sha256" in plain)
            else redacted(value, has_layers)
            for key, value in plain.items()
        }

    return {key: redacted(x, key in ("model", "blocks")) for key, x in recipe.items()}


def _parsed(recipe: str) -> dict[str, Any]:
    tree = parse_yaml(recipe, "recipe", Path(), Report()) if recipe else None
    return tree.plain() if tree else {}


def redacted_report(page: str, recipe: str) -> str:
    """Return `report.html` without the sections that quote rows, and with `recipe` as its last."""
    opening, *sections = page.split("<h2>")
    kept = [f"<h2>{x}" for x in sections if x.partition("</h2>")[0] in _SECTIONS_WITHOUT_ROWS]
    text = "\n".join(map(printable, html.escape(recipe).split("\n")))
    return "".join([opening, *kept, f"<h2>Recipe</h2><pre>{text}</pre></body></html>\n"])
