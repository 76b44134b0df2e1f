"""User-defined run names, which are stored outside the immutable run directories."""

import json
import logging
from pathlib import Path

from foldwise.core.files import write_json
from foldwise.core.fingerprint import compute_fingerprint

log = logging.getLogger("foldwise")
FORMAT = 1


def assign_name(run_directory: Path, name: str) -> None:
    """Assign `name` to the run in `run_directory`, replacing any previous assignment. A run can have several names."""
    root = run_directory.parent
    if (previous_id := load_run_ids_by_name(root).get(name, run_directory.name)) != run_directory.name:
        log.warning("The name %r moves here from run %s, which stays under its id.", name, previous_id)
    write_json(
        root / "names" / f"{compute_fingerprint(name)}.json",
        {"format": FORMAT, "name": name, "run": run_directory.name},
    )


def load_run_ids_by_name(root: Path) -> dict[str, str]:
    ids = {}
    for file in root.glob("names/[!.]*.json"):
        try:
            entry = json.loads(file.read_bytes())
            if (root / entry["run"]).is_dir():
                ids[str(entry["name"])] = entry["run"]
        except (ValueError, KeyError, TypeError):
            log.warning("Skipping %s, which is damaged.", file)
    return dict(sorted(ids.items()))
