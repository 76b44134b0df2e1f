"""The inference bundle: a minimal store with one run's fits, features, blend and encoders, and no local path."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from foldwise.core.checksums import compute_checksums
from foldwise.core.files import write_json
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.state import Pickled, State, load_state, save_state
from foldwise.kaggle.attachments import copy_backbone, download_wheels
from foldwise.kaggle.versions import pickle_for_kaggle
from foldwise.kaggle.weights import get_portable_name
from foldwise.models.base import Model
from foldwise.models.settings import configure_model, get_settings
from foldwise.pretrained.checkpoints import get_directory_name
from foldwise.store.adapters import load_adapter_source, save_adapter
from foldwise.store.manifest import Diagnostics, ModelRecord
from foldwise.store.runs import Run
from foldwise.store.store import Store
from foldwise.workflows.steps.context import load_context
from foldwise.workflows.steps.postprocess import STATE_NAME, Postprocessor
from foldwise.workflows.steps.trained_models import load_unfitted_model

BUNDLE_FORMAT = 1
METADATA_FILE = "foldwise-shipment.json"
STORE_DIRECTORY = "store"  # within the Kaggle dataset
ENCODERS_DIRECTORY = "encoders"
WHEELS_DIRECTORY = "wheels"
TRAINING_ONLY_ENTRIES = ("held_out", "test", "history", "coverage")


@dataclass(frozen=True)
class BundleMetadata:
    """Identifies a bundle among a kernel's attachments."""

    run: str
    key: str  # a checksum of the bundle's files
    format: int = BUNDLE_FORMAT
    # By package, the version that the bundle's pickles require.
    required_versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        return cls(**json.loads((directory / METADATA_FILE).read_bytes()))


def write_bundle(run: Run, directory: Path, has_attachments: bool = False) -> BundleMetadata:
    """Copy `run` to `directory`. Raise UsageError if `run` contains user code that would not load on Kaggle.

    If `has_attachments` is true, the kernel's attachments provide the weights of large backbones.
    """
    versions: dict[str, str] = {}
    records, custom_models, encoders, libraries = {}, {}, dict[str, None](), set[str]()
    for index, (name, record) in enumerate(run.manifest.models.items()):
        model = load_unfitted_model(run, name)
        portable_settings = _get_portable_settings(model)
        records[name] = _strip_diagnostics(record, record.settings | portable_settings if record.kind else {})
        if record.kind is None:
            portable_model = configure_model(name, model, portable_settings)
            custom_models[f"model_{index}"] = _pickle_model(name, portable_model, versions)
        encoders |= dict.fromkeys(_list_inference_encoders(model))
        libraries.update(model.libraries if model.category == "fine_tuned" else ())
        _copy_fitted_states(name, record, Store(run.directory.parent), Store(directory), versions)

    for encoder in encoders:
        copy_backbone(encoder, directory / ENCODERS_DIRECTORY / get_portable_name(encoder), has_attachments)
    download_wheels(libraries, directory / WHEELS_DIRECTORY)
    for data in (run.manifest.data, *(record.data for record in records.values() if record.input_source != "run")):
        if data and data.adapter:
            save_adapter(Store(directory), load_adapter_source(run, data.adapter))
    save_state(directory / run.id / "blend", _load_blend_state(run, versions))
    if run.manifest.results.repeats is not None:
        save_state(directory / run.id / "repeats", load_state(run.directory / "repeats"))
    if postprocessor := Postprocessor.from_run(run):
        pickle_for_kaggle(postprocessor.function, "The `postprocess` function", _format_blend_remedy(run), versions)
        save_state(directory / run.id / STATE_NAME, postprocessor.to_state())
    if custom_models:
        save_state(directory / run.id / "predictions", custom_models)
    manifest = replace(run.manifest, models=records, remarks=Diagnostics(), choices=None, files={})
    write_json(directory / run.id / "run.json", asdict(replace(manifest, format=max(manifest.format, 2))))
    metadata = BundleMetadata(run.id, compute_fingerprint(compute_checksums(directory)), required_versions=versions)
    write_json(directory / METADATA_FILE, asdict(metadata))
    return metadata


def _pickle_model(name: str, value: Any, versions: dict[str, str]) -> bytes:
    return pickle_for_kaggle(value, f"The model {name}", f"train it again, or add --drop {name}", versions)


def _copy_fitted_states(
    name: str, record: ModelRecord, source: Store, destination: Store, versions: dict[str, str]
) -> None:
    """Copy the fits and fitted features of `record`. A feature that several models share is copied once."""
    directories = [(Store.get_fit_directory, key) for key in record.predicting_fits]
    directories += [(Store.get_feature_directory, key) for key in record.features]
    for get_directory, key in directories:
        if not get_directory(destination, key).exists():
            state = _exclude_state_entries(load_state(get_directory(source, key)), TRAINING_ONLY_ENTRIES)
            for value in state.values():
                if isinstance(value, Pickled):
                    _pickle_model(name, value.value, versions)
            save_state(get_directory(destination, key), state)


def _load_blend_state(run: Run, versions: dict[str, str]) -> State:
    """Return the blend's state, with its `context` function pickled for Kaggle."""
    state = load_state(run.directory / "blend")
    remedy = _format_blend_remedy(run)
    if context := load_context(run, state):
        state |= {"context": pickle_for_kaggle(context, "The `context` function", remedy, versions), "python": None}
    return state


def _format_blend_remedy(run: Run) -> str:
    return f"ship the run that `foldwise blend {run.competition.name} {run.id}` creates"


def _exclude_state_entries(state: State, names: Collection[str]) -> State:
    return {name: value for name, value in state.items() if name not in names}


def _list_inference_encoders(model: Model) -> list[str]:
    """Return the encoders that `model` loads at inference.

    The encoder in the `table` setting is excluded, because the fitted features already store its embeddings.
    """
    return [name for name in model.get_encoder_names() if name != getattr(model, "table", None)]


def _get_portable_settings(model: Model) -> dict[str, Any]:
    """Return the settings that hold local paths, with each path replaced by a name."""
    encoders = _list_inference_encoders(model)
    settings: dict[str, Any] = {
        key: get_portable_name(value) for key, value in get_settings(model).items() if str(value) in encoders
    }
    if vectors := getattr(model, "vectors", None):
        settings["vectors"] = list(map(get_directory_name, vectors))
    paths = {key: getattr(model, key, None) for key in ("table", "tensorboard")}
    return settings | {key: get_directory_name(path) for key, path in paths.items() if path}


def _strip_diagnostics(record: ModelRecord, settings: dict[str, Any]) -> ModelRecord:
    return replace(record, settings=settings, warnings=[], history=[], layers=[], coverage=[])
