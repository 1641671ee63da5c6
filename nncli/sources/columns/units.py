"""This module lists the currencies and units that may stand beside a number, and converts them.

A bare number has the unit `""`.
"""

import math
import unicodedata

CURRENCY_CODES = (
    *("USD", "EUR", "GBP", "JPY", "CHF", "CAD", "AUD", "NZD", "CNY", "INR", "BRL", "MXN"),
    *("SEK", "NOK", "DKK", "PLN", "CZK", "HUF", "ZAR", "SGD", "HKD", "KRW", "TRY", "RUB"),
    *("kr", "zł", "Kč", "Rs"),
)

ONES = "ones"
"""The unit of a column that abbreviates only its large numbers: `950`, `1.2K`, `3M`."""
_DAY = 86_400
_SIZES: dict[str, dict[str, float]] = {
    "mass": {
        "µg mcg": 1e-6,
        "mg": 1e-3,
        "g gram": 1,
        "kg kilo kilogram": 1e3,
        "tonne": 1e6,
        "oz ounce": 28.349523125,
        "lb pound": 453.59237,
    },
    "length": {
        "nm": 1e-9,
        "µm": 1e-6,
        "mm": 1e-3,
        "cm": 1e-2,
        "m metre meter": 1,
        "km": 1e3,
        "in inch inches": 0.0254,
        "ft foot feet": 0.3048,
        "yd yard": 0.9144,
        "mi mile": 1609.344,
    },
    "area": {"cm² cm2": 1e-4, "m² m2 sqm": 1, "ha": 1e4, "km² km2": 1e6, "ft² sqft": 0.09290304},
    "volume": {"ml cc": 1e-3, "cl": 1e-2, "dl": 0.1, "l L litre liter": 1, "m³ m3": 1e3},
    "time": {
        "ns duration[ns]": 1e-9,
        "µs us duration[us]": 1e-6,
        "ms duration[ms]": 1e-3,
        "s sec second duration[s]": 1,
        "min minute": 60,
        "h hr hour": 3600,
        "d day": _DAY,
        "wk week": 7 * _DAY,
    },
    "clock time": {"s": 1, "m": 60, "h": 3600},
    "calendar time": {"mo month": 1, "yr year": 12},
    "speed": {"m/s": 3.6, "km/h kph kmh": 1, "mph": 1.609344},
    "power": {"W": 1, "kW": 1e3, "MW": 1e6},
    "energy": {"Wh": 1, "kWh": 1e3, "MWh": 1e6},
    "frequency": {"Hz": 1, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9},
    "pressure": {"Pa": 1, "hPa mbar": 100, "kPa": 1e3, "bar": 1e5, "MPa": 1e6},
    "storage": {"kB KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12},
    "count": {ONES: 1, "k K thousand": 1e3, "M mn million": 1e6, "B bn billion": 1e9},
    "euros": {"€ EUR": 1},
    "pounds sterling": {"£ GBP": 1},
}
"""The size of each unit of each quantity. A key lists the spellings of one unit."""
_QUANTITIES = {
    quantity: {name: size for names, size in sizes.items() for name in names.split()}
    for quantity, sizes in _SIZES.items()
}
_UNITS = {name for sizes in _QUANTITIES.values() for name in sizes}
_WITHOUT_FACTOR = ("%", "‰", "°", "°C", "°F")
MULTIPLIERS = {name: size for name, size in _QUANTITIES["count"].items() if name != ONES}


def canonical(unit: str) -> str:
    """Return one spelling for `kg`, `KG` and `kgs.`, or for `room` and `Rooms`."""
    unit = unit.removesuffix(".").replace("\N{GREEK SMALL LETTER MU}", "\N{MICRO SIGN}")
    if len(unit) < 2 or is_known(unit):
        return unit
    lower = unit.lower()
    singular = lower.removesuffix("s") if len(lower) > 2 else lower
    is_word = len(unit) > 3 and unit.isalpha()
    if lower in _UNITS:
        return lower
    return singular if singular in _UNITS or is_word else unit


def is_currency(unit: str) -> bool:
    return unit in CURRENCY_CODES or any(unicodedata.category(each) == "Sc" for each in unit)


def is_known(unit: str) -> bool:
    return unit in _UNITS or unit in _WITHOUT_FACTOR or is_currency(unit)


def is_measure(unit: str) -> bool:
    """Return whether a unit is neither money nor a percent sign."""
    return unit not in ("", "%") and not is_currency(unit)


def is_multiplier(unit: str) -> bool:
    """Return whether a unit scales its number, so that a bare number beside it is ambiguous."""
    return unit in ("%", "‰", *MULTIPLIERS)


def ratio(unit: str, wanted: str) -> float:
    """Return the factor that converts `unit` to `wanted`, or NaN if there is none."""
    if unit == wanted:
        return 1.0
    for sizes in _QUANTITIES.values():
        if unit in sizes and wanted in sizes:
            return sizes[unit] / sizes[wanted]
    return math.nan
