"""The commands `nncli layers` and `nncli schema`, which describe the recipe language."""

from typing import Annotated

from typer import Argument, Option

from nncli.cli.options import AsJson, Plugins, print_json


def layers(
    type: Annotated[str | None, Argument(help="Show this layer's options.")] = None,
    markdown: Annotated[bool, Option("--markdown", help="Print a reference page.")] = False,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """List the layer types."""
    from nncli.cli.layer_tables import layers_page, show_layer, show_layers
    from nncli.inspection import language

    found = language.layers(type)
    if as_json:
        print_json(found)
    elif markdown:
        print(layers_page(found))
    elif type:
        show_layer(found[0])
    else:
        show_layers(found)


def schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of recipes, for editors."""
    from nncli.inspection import language

    print_json(language.schema())
