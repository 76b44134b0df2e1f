"""Commands that list names, settings and word similarities."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

import foldwise
from foldwise.cli.display import show_json, show_table
from foldwise.cli.flags import Json

app = Typer()


@app.command("list")
def list_names(as_json: Json = False) -> None:
    """Show the competitions, models, presets, blends and metrics."""
    competitions = [
        {"name": entry.name, "aliases": list(entry.aliases), "metric": foldwise.metric_name(entry)}
        for entry in foldwise.competitions()
    ]
    if as_json:
        return show_json({"competitions": competitions, **foldwise.choices()})
    rows = ([entry["name"], ", ".join(entry["aliases"]), entry["metric"]] for entry in competitions)
    show_table(["competition", "aliases", "metric"], rows)
    for kind, names in foldwise.choices().items():
        print(f"\n{kind}: {', '.join(names)}", end="")
    print()


@app.command("settings")
def show_settings(model: str, as_json: Json = False) -> None:
    """Show a model's settings and their defaults."""
    defaults = foldwise.default_settings(model)
    if as_json:
        return show_json(defaults)
    show_table(["setting", "default"], ([key, repr(value)] for key, value in defaults.items()))


@app.command("vectors")
def show_similar_words(
    file: Path, word: str, other: Annotated[str | None, Argument()] = None, as_json: Json = False
) -> None:
    """Show a word's nearest neighbours in a vector file, or its similarity to another."""
    if other:
        similar = [(other, foldwise.load_vectors(file, [word, other]).similarity(word, other))]
    else:
        similar = foldwise.load_vectors(file).nearest(word)
    show_json({"similarity": dict(similar)}) if as_json else show_table(["word", "similarity"], similar)
