"""The command that checks the GPU code paths."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer

import foldwise
from foldwise.cli.display import show_json, show_table
from foldwise.cli.flags import Json

app = Typer()


@app.command("check-gpu")
def check_gpu(
    checks: Annotated[list[str] | None, Argument(help="The checks to run; by default all.")] = None,
    allow_cpu: Annotated[bool, Option("--allow-cpu", help="Without a GPU, run the checks that need none.")] = False,
    as_json: Json = False,
) -> None:
    """Run every GPU code path on small synthetic data, and print pass or fail."""
    results = foldwise.check_gpu(checks or (), allow_cpu=allow_cpu)
    if as_json:
        show_json({"checks": results})
    else:
        show_table(list(results[0]), (list(result.values()) for result in results))
    if any(result["status"] == "fail" for result in results):
        raise Exit(1)
