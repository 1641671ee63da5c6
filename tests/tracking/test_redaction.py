"""What a tracker is given holds no secret, and the model that it is given is the same model."""

import pytest
import yaml

from nncli.tracking.redaction import flat_settings, recipe_settings, redacted_recipe


@pytest.mark.parametrize(
    ("url", "short"),
    [
        ("https://me:p@ss@example.org:8/t.csv?sig=S#S", "https://example.org:8/t.csv"),
        ("https://example.org/share/S S/t.csv", "https://example.org/.../t.csv"),
        ("postgresql+psycopg://me:S@db/runs?password=S", "postgresql+psycopg://db/runs"),
        ("hf://owner/name@main", "hf://owner/name@main"),
        ("see https://S@example.org/a?S now", "see https://example.org/a now"),
    ],
)
def test_a_url_keeps_only_its_host_and_file(url, short):
    assert flat_settings({"a": {"b": url, "c": [url]}}) == {"a.b": short, "a.c": f'["{short}"]'}


def test_a_recipe_loses_its_secrets_and_keeps_its_names():
    recipe = """
    data:
      train: {url: "https://example.org/t.csv?key=S3CRET", sha256: abc}
      fields:
        secret: {type: category, column: "http://schema.org/a/b", labels: ["http://a/b/c?d"]}
    blocks: {own: {args: {token: x}}}
    model:
      token: {type: own, token: x}
      a: {type: plug_in, api_key: S3CRET, hf_token: S3CRET, tokens: x, at: "http://S3CRET@host"}
      b: {type: pretrained, config: {pad_token: "<pad>"}}
    outputs: {secret: token}
    """
    expected = yaml.safe_load(recipe)
    expected["data"]["train"]["url"] = "https://example.org/t.csv"
    expected["model"]["a"] |= {"api_key": "***", "hf_token": "***", "at": "http://host"}
    assert yaml.safe_load(redacted_recipe(recipe)) == expected
    assert "S3CRET" not in str(settings := recipe_settings(recipe))
    assert settings["model.a.tokens"] == "x" and "model.b.config.pad_token" not in settings
    assert redacted_recipe(plain := "seed:   1  # as written\n") == plain
