"""The `new` command, which writes an adapter."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import foldwise
from foldwise.cli.display import show_json, show_table
from foldwise.cli.flags import Json

app = Typer()
ColumnNames = list[str] | None


@app.command()
def new(
    name: str,
    data: Annotated[Path, Option(help="A directory with train, test and sample files, or one labelled file.")],
    metric: Annotated[str | None, Option(help="See `foldwise list`.")] = None,
    text: Annotated[ColumnNames, Option(help="The text columns.")] = None,
    options: Annotated[ColumnNames, Option(help="The option columns of a multiple-choice task, in order.")] = None,
    numbers: Annotated[ColumnNames, Option(help="Columns to read as numbers.")] = None,
    categories: Annotated[ColumnNames, Option(help="Columns to read as categories.")] = None,
    dates: Annotated[ColumnNames, Option(help="Columns to read as dates.")] = None,
    ignore: Annotated[ColumnNames, Option(help="Columns to leave out.")] = None,
    target: Annotated[ColumnNames, Option(help="The label columns.")] = None,
    id_column: Annotated[str | None, Option("--id", help="The id column.")] = None,
    group: Annotated[str | None, Option(help="Rows that share this column stay in one fold.")] = None,
    weight: Annotated[str | None, Option(help="The column of sample weights.")] = None,
    task: Annotated[
        str | None,
        Option(
            help="binary, multiclass, multilabel, multitarget, ordinal, regression, choice, retrieval, tokens, spans "
            "or multispans."
        ),
    ] = None,
    classes: Annotated[
        str | None, Option(help="The classes in order, such as low,medium,high. The positive class is last.")
    ] = None,
    corpus: Annotated[str | None, Option(help="The table of documents that a retrieval target refers to.")] = None,
    encoding: Annotated[str | None, Option(help="The encoding of non-Unicode files, such as cp1251.")] = None,
    slug: Annotated[
        str | None, Option(help="The name in the competition's Kaggle URL; kernels and uploads need it.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing adapter.")] = False,
    as_json: Json = False,
) -> None:
    """Detect a competition's files, columns and task, and write its adapter."""
    result = foldwise.new(
        name,
        data,
        slug=slug,
        force=force,
        metric=metric,
        text=text,
        options=options,
        numbers=numbers,
        categories=categories,
        dates=dates,
        ignore=ignore,
        target=target,
        id=id_column,
        group=group,
        weight=weight,
        task=task,
        classes=classes,
        corpus=corpus,
        encoding=encoding,
    )
    if as_json:
        return show_json(result)
    show_table(["wrote", result["adapter"]], _build_summary_rows(result))
    print(f"\n{result['rows']:,} training and {result['test_rows']:,} test rows.", *result["findings"], sep="\n")
    if result["task"] == "binary":
        print(f"The positive class is {result['labels'][1]!r}.")
    if result["metric_assumed"]:
        print(f"Assumed the metric {result['metric']}. If the competition uses another, edit the adapter.")
    print("Assumed that pretrained models are allowed. If the rules say otherwise, edit the adapter.")
    print(f"Next: foldwise {'submit' if result['test'] else 'cv'} {name}")


def _build_summary_rows(result: dict[str, Any]) -> list[list[Any]]:
    def build_rows(*keys: str) -> list[list[Any]]:
        return [[key, _format_field(result[key])] for key in keys if result.get(key)]

    return [
        *build_rows("train", "test", "sample", "corpus", "corpus_key", "corpus_text", "qrels"),
        *([["unpivoted", _format_field(result["unpivot"]["columns"])]] if "unpivot" in result else []),
        *(["joined", f"{file} on {_format_field(keys)}"] for file, keys in result.get("joins", {}).items()),
        *build_rows("id", "text", "options", "numbers", "categories", "dates"),
        *(["ignored", f"{column}: {reason}"] for column, reason in result.get("ignore", {}).items()),
        *build_rows("target", "group", "time_column", "weight", "folds", "task", "metric"),
        *([["labels", ", ".join(result["labels"][:20])]] if result["labels"] else []),
    ]


def _format_field(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key} = {_format_field(item)}" for key, item in value.items())
    return ", ".join(value) if isinstance(value, list) else str(value)
