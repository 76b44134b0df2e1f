import json
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest

from foldwise.core.errors import FoldwiseError
from foldwise.kaggle import attachments
from foldwise.pretrained.checkpoints import compute_checkpoint_checksum, copy_checkpoint


def test_large_weights_are_linked_from_the_attachment_with_the_same_content(tiny_encoder, monkeypatch):
    monkeypatch.setattr(attachments, "LARGE_WEIGHT_BYTES", 1000)
    attachments.copy_backbone(tiny_encoder, Path("bundle/tiny"), has_attachments=True)
    assert not Path("bundle/tiny/model.safetensors").exists()

    copy_checkpoint(tiny_encoder, Path("input/other"))
    weights = Path("input/other/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"\1\1\1\1")
    with pytest.raises(FoldwiseError, match=r"No attached model or dataset contains the model\.safetensors of tiny"):
        attachments.link_attached_weights(Path("bundle"), Path("input").resolve(), Path("unfinished"))

    copy_checkpoint(tiny_encoder, Path("input/same"))
    attachments.link_attached_weights(Path("bundle"), Path("input").resolve(), Path("links"))
    assert compute_checkpoint_checksum("links/tiny") == compute_checkpoint_checksum(tiny_encoder)


@pytest.mark.parametrize(("has_attachments", "size_limit"), [(False, 1000), (True, 1e9)])
def test_weights_are_bundled_without_attachments_or_if_small(has_attachments, size_limit, tiny_encoder, monkeypatch):
    monkeypatch.setattr(attachments, "LARGE_WEIGHT_BYTES", size_limit)
    attachments.copy_backbone(tiny_encoder, Path("bundle/tiny"), has_attachments)
    assert compute_checkpoint_checksum("bundle/tiny") == compute_checkpoint_checksum(tiny_encoder)


@pytest.mark.slow
def test_missing_library_is_downloaded_as_a_wheel_and_imported_in_the_kernel(monkeypatch):
    Path("index").mkdir()
    with zipfile.ZipFile("index/absent_library-1.2-py3-none-manylinux_2_24_x86_64.whl", "w") as wheel:
        wheel.writestr("absent_library.py", f"VERSION = {json.dumps('1.2')}")
        wheel.writestr(
            "absent_library-1.2.dist-info/METADATA", "Metadata-Version: 2.1\nName: absent_library\nVersion: 1.2"
        )
        wheel.writestr("absent_library-1.2.dist-info/WHEEL", "Wheel-Version: 1.0")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("index").resolve()))
    monkeypatch.setattr(attachments, "MISSING_LIBRARIES", ("absent_library",))
    monkeypatch.setattr(attachments, "get_library_version", lambda name: "1.2")
    monkeypatch.setattr(sys, "path", list(sys.path))
    attachments.download_wheels({"torch", "absent_library"}, Path("wheels"))
    attachments.install_wheels(Path("wheels"), Path("site").resolve())
    assert import_module("absent_library").VERSION == "1.2"
