"""A foldwise kernel, which unpacks the package and the adapter, checks the runtime, and runs the pipeline.

`build_script` copies this file and fills in `PLAN` and `PACKAGE`. The file imports only the standard library at the top
level, so that an error message is printed even if foldwise cannot be imported.
"""

import base64
import bz2
import faulthandler
import io
import json
import sys
import tempfile
import time
import traceback
import zipfile
from importlib import metadata

PLAN = json.loads("{}")
PACKAGE = """
"""


def get_installed_version(name: str) -> str:
    if name == "Python":
        return "{}.{}".format(*sys.version_info)
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "none"


def describe_version_differences(expected_versions: "dict[str, str]") -> str:
    """Return a phrase such as "Python 3.11 (installed: 3.13)" for each version that differs, joined by commas."""
    versions = ((name, expected, get_installed_version(name)) for name, expected in expected_versions.items())
    return ", ".join(
        f"{name} {expected} (installed: {installed})" for name, expected, installed in versions if installed != expected
    )


def main() -> None:
    start_time = time.monotonic()
    faulthandler.enable(sys.__stderr__ or 2)
    if differences := describe_version_differences(PLAN["required_versions"]):
        sys.exit(
            f"error: This runtime cannot load the kernel's pickled code, which requires {differences}. "
            "Train the run with the installed versions, and build the kernel again."
        )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        zipfile.ZipFile(io.BytesIO(bz2.decompress(base64.b64decode(PACKAGE)))).extractall(directory)
        sys.path.insert(0, directory)
        try:
            from foldwise.kaggle.runtime import run_kernel

            run_kernel(PLAN, directory, start_time)
        except Exception as error:
            if type(error).__module__.startswith("foldwise."):  # a foldwise error needs no traceback
                sys.exit(f"error: {error}")
            traceback.print_exc()
            differences = describe_version_differences(PLAN["build_versions"])
            hint = f" This runtime may be unable to load it: it was built with {differences}." if differences else ""
            sys.exit(f"error: The kernel failed with {type(error).__name__}: {error}.{hint}")


if __name__ == "__main__":
    main()
