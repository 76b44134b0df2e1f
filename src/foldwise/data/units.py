"""Units and magnitudes that follow a number, as in `2 kg`, `3 years ago` and `2.5B`."""

import polars as pl

MIN_UNIT_FRACTION = 0.05  # a column has a unit if more than this fraction of its numbers have one
NO_UNIT = ""


def _expand_aliases(factors: dict[str, float]) -> dict[str, float]:
    """Give each space-separated alias its factor. Aliases of more than one letter also get a plural."""
    singular = {alias: factor for aliases, factor in factors.items() for alias in aliases.split()}
    return {f"{alias}s": factor for alias, factor in singular.items() if len(alias) > 1} | singular


MAGNITUDES = _expand_aliases(
    {"k thousand": 1e3, "lakh": 1e5, "m mn million": 1e6, "crore": 1e7, "b bn billion": 1e9, "t trillion": 1e12}
)
LENGTHS = _expand_aliases(
    {"mm millimeter millimetre": 1e-3, "cm centimeter centimetre": 0.01, "m meter metre": 1}
    | {"km kilometer kilometre": 1e3, "in inch inches": 0.0254, "ft foot feet": 0.3048, "yd yard": 0.9144}
    | {"mi mile": 1609.344}
)
MASSES = _expand_aliases(
    {"mg milligram": 1e-3, "g gm gram": 1, "kg kilo kilogram": 1e3, "t ton tonne": 1e6}
    | {"oz ounce": 28.349523125, "lb pound": 453.59237}
)
DURATIONS = _expand_aliases(
    {"ms millisecond": 1e-3, "s sec second": 1, "m min minute": 60, "h hr hour": 3600, "d day": 86_400}
    | {"w wk week": 604_800, "mo month": 2_629_746, "y yr year": 31_556_952}
)
VOLUMES = _expand_aliases({"ml milliliter millilitre": 1e-3, "cl": 0.01, "l liter litre": 1, "gal gallon": 3.785411784})
DATA_SIZES = _expand_aliases(
    {"b byte": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 2**10, "mib": 2**20, "gib": 2**30}
)
# If a column's suffixes match several dimensions equally often, as `m` does, the first dimension applies.
DIMENSIONS = {
    "length": LENGTHS,
    "magnitude": MAGNITUDES,
    "mass": MASSES,
    "duration": DURATIONS,
    "volume": VOLUMES,
    "data": DATA_SIZES,
}


def infer_unit(suffixes: pl.Series) -> str:
    """Return a column's most frequent unit as `dimension:alias`, or `NO_UNIT`.

    `suffixes` holds the lower-case word after each of the column's numbers, or an empty string.
    """
    matches = {name: suffixes.filter(suffixes.is_in(list(factors))) for name, factors in DIMENSIONS.items()}
    dimension = max(matches, key=lambda name: len(matches[name]))
    if dimension == "magnitude" or len(matches[dimension]) <= MIN_UNIT_FRACTION * len(suffixes):
        return NO_UNIT
    return f"{dimension}:{matches[dimension].mode().sort()[0]}"


def get_unit_factors(unit: str) -> dict[str, float]:
    """Return the factor that converts each unit of the same dimension to `unit`."""
    if unit == NO_UNIT:
        return {}
    dimension, _, alias = unit.partition(":")
    return {name: factor / DIMENSIONS[dimension][alias] for name, factor in DIMENSIONS[dimension].items()}


def compute_factors(suffixes: pl.Series, unit: str) -> pl.Series:
    """Return each number's factor to `unit`: 1 after any other word, and null after a unit of another dimension."""
    inconvertible = dict.fromkeys(alias for factors in DIMENSIONS.values() for alias in factors)
    factors = {**inconvertible, **MAGNITUDES, **get_unit_factors(unit)}
    values = pl.Series(list(factors.values()), dtype=pl.Float64)
    return suffixes.replace_strict(list(factors), values, default=1.0, return_dtype=pl.Float64)
