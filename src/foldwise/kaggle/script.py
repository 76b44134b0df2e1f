"""Writes a kernel's two files: a self-contained script with the package and the adapter, and its metadata."""

import base64
import bz2
import io
import json
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from foldwise.core.errors import UsageError
from foldwise.core.files import remove_path, write_json, write_text
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.options import Options
from foldwise.data.adapters import PACKAGE_DIRECTORY, load_adapter
from foldwise.data.competition import Competition
from foldwise.kaggle import launcher
from foldwise.kaggle.versions import pickle_for_kaggle
from foldwise.workflows.steps.outputs import resolve_output_file

MAX_SCRIPT_BYTES = 900_000
MAX_TITLE_LENGTH = 50
USABLE_TIME_FRACTION = 0.9  # of the kernel's time limit; the rest covers Kaggle's start-up and saving
GPU_MACHINE = "NvidiaTeslaT4"
ESTIMATE_FILE = "estimate.json"
ADAPTER_DIRECTORY = "adapter"  # this directory and `OVERRIDES_DIRECTORY` are in the script's archive
OVERRIDES_DIRECTORY = "overrides"
EXCLUDED_PACKAGES = ("cli", "report", "competitions")
LOCAL_FIELDS = ("home", "files", "origin")
REPORTED_VERSIONS = (
    "Python numpy scipy pandas polars scikit-learn lightgbm keras tensorflow tokenizers torch transformers peft"
)


def get_username() -> str:
    """Return the Kaggle user name, or a placeholder that `push_and_wait` replaces."""
    return os.environ.get("KAGGLE_USERNAME", "YOUR-USERNAME")


def build_title(name: str, suffix: str = "") -> str:
    """Return a kernel or dataset title that is also a valid slug."""
    return re.sub(r"[^a-z0-9]+", "-", f"foldwise-{name.lower()}")[: MAX_TITLE_LENGTH - len(suffix)].strip("-") + suffix


def get_time_limit(competition: Competition, gpu: bool) -> float:
    """Return USABLE_TIME_FRACTION of the competition's GPU or CPU time limit, in seconds."""
    return 3600 * USABLE_TIME_FRACTION * (competition.rules.gpu_hours if gpu else competition.rules.cpu_hours)


def resolve_output_directory(competition: Competition, options: Options, default_name: str, main_file: str) -> Path:
    """Return `options.out` or kernels/`default_name`, after checking that `main_file` may be written there."""
    directory = Path(options.out or Path("kernels", default_name))
    file_options = replace(options, out=options.out and directory / main_file)
    return resolve_output_file(competition, file_options, directory / main_file).path.parent


def require_slug(competition: Competition) -> str:
    if not competition.slug:
        remedy = "Add slug=... to its adapter" if competition.home else "Pass slug=... to from_frames"
        raise UsageError(
            f"{competition.name} has no slug, the SLUG of kaggle.com/c/SLUG. {remedy}, or build its kernel with --slug."
        )
    return competition.slug


def validate_attachments(attach: Sequence[str]) -> None:
    for source in attach:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+(/[\w.-]+/[\w.-]+/\d+)?", source):
            raise UsageError(f"--attach {source!r}: write OWNER/DATASET, or OWNER/MODEL/FRAMEWORK/VARIATION/VERSION.")


def reject_int8(model_name: str, settings: Mapping[str, Any]) -> None:
    if settings.get("precision") == "int8":
        raise UsageError(
            f"{model_name} has precision=int8, which needs ONNX Runtime, and Kaggle's image lacks it. "
            "Remove the setting or the model."
        )


def require_kernel_target(competition: Competition) -> None:
    if competition.test is None:
        raise UsageError(f"{competition.name} has no test file, so a kernel would have nothing to submit.")
    if not competition.generate:
        require_slug(competition)


def build_script(competition: Competition, plan: dict[str, Any], excluded_fields: Sequence[str] = ()) -> str:
    """Return the text of kernel.py, which passes `plan` to `run_kernel`.

    The kernel loads the competition from its adapter, and applies the fields that were set in Python, except for
    `excluded_fields`.
    """
    required_versions = dict(plan.get("required_versions", {}))
    adapter = _load_adapter_competition(competition)
    files = _read_python_files(PACKAGE_DIRECTORY, "foldwise", EXCLUDED_PACKAGES)
    if adapter and adapter.home:
        files |= _read_python_files(adapter.home, ADAPTER_DIRECTORY)
    for name, value in _get_overrides(competition, adapter).items():
        if name not in excluded_fields:
            subject, remedy = f"The `{name}` of {competition.name}", "build the kernel again"
            files[f"{OVERRIDES_DIRECTORY}/{name}"] = pickle_for_kaggle(value, subject, remedy, required_versions)
    build_versions = {name: launcher.get_installed_version(name) for name in REPORTED_VERSIONS.split()}
    plan = plan | {
        "competition": competition.name,
        "required_versions": required_versions,
        "build_versions": {name: version for name, version in build_versions.items() if version != "none"},
    }
    package = base64.encodebytes(_build_archive(files)).decode()
    script = Path(launcher.__file__).read_text(encoding="utf-8")
    script = script.replace('PACKAGE = """\n', f'PACKAGE = """\n{package}', 1)
    script = script.replace('json.loads("{}")', f"json.loads({json.dumps(plan)!r})", 1)
    if len(script) > MAX_SCRIPT_BYTES:
        raise UsageError(
            f"The kernel would be {len(script):,} bytes, over the limit of {MAX_SCRIPT_BYTES:,}. "
            f"Reduce the code of {competition.home or competition.name} and the data that it refers to."
        )
    return script


def write_kernel(directory: Path, competition: Competition, script: str, attach: Sequence[str], gpu: bool) -> None:
    title = build_title(competition.name)
    metadata = {
        "id": f"{get_username()}/{title}",
        "title": title,
        "code_file": "kernel.py",
        "language": "python",
        "kernel_type": "script",
        "is_private": True,
        "enable_internet": False,
        "competition_sources": [competition.slug] if competition.slug else [],
        "dataset_sources": [source for source in attach if source.count("/") == 1],
        "model_sources": [source for source in attach if source.count("/") == 4],
        "kernel_sources": [],
    }
    remove_path(directory / ESTIMATE_FILE)  # a previous build may have written it
    write_text(directory / "kernel.py", script)
    write_json(directory / "kernel-metadata.json", metadata | ({"machine_shape": GPU_MACHINE} if gpu else {}))


def write_dataset_metadata(directory: Path, title: str) -> str:
    """Write dataset-metadata.json, and return the dataset's name on Kaggle."""
    name = f"{get_username()}/{title}"
    write_json(directory / "dataset-metadata.json", {"title": title, "id": name, "licenses": [{"name": "other"}]})
    return name


def _load_adapter_competition(competition: Competition) -> Competition | None:
    """Return `competition` as its adapter file defines it, or None if there is no such definition."""
    candidates = load_adapter(competition.home) if competition.home else []
    return next((candidate for candidate in candidates if candidate.name == competition.name), None)


def _get_overrides(competition: Competition, adapter: Competition | None) -> dict[str, Any]:
    """Return the fields of `competition` that differ from `adapter`, or all fields if `adapter` is None.

    `LOCAL_FIELDS` are always excluded.
    """
    values = {field.name: getattr(competition, field.name) for field in fields(competition)}
    return {
        name: value
        for name, value in values.items()
        if name not in LOCAL_FIELDS
        and (adapter is None or compute_fingerprint(value) != compute_fingerprint(getattr(adapter, name)))
    }


def _read_python_files(directory: Path, prefix: str, excluded_packages: Sequence[str] = ()) -> dict[str, bytes]:
    """Return only the .py files in `directory`, so that no data, credential or local path is uploaded."""
    paths = (file.relative_to(directory) for file in sorted(directory.rglob("*.py")))
    return {
        f"{prefix}/{path.as_posix()}": (directory / path).read_bytes()
        for path in paths
        if path.parts[0] not in excluded_packages
    }


def _build_archive(files: Mapping[str, bytes]) -> bytes:
    """Return a zip archive of `files`, compressed as one bzip2 stream, which is smaller than per-file compression."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return bz2.compress(buffer.getvalue())
