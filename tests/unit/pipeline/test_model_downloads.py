"""Getting a model's files from a mirror of the hub that cannot list a commit."""

import huggingface_hub
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

from turnscope.core.errors import InputError
from turnscope.pipeline.providers.local.models import store


@pytest.fixture
def listed(tmp_path, monkeypatch):
    names = []

    def no_snapshot(*_, **__):
        raise LocalEntryNotFoundError("404 Not Found")

    def fetch(_, name):
        (tmp_path / name).touch()
        return str(tmp_path / name)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", no_snapshot)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: names)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    return names


def test_the_models_own_files_are_fetched_one_by_one(listed):
    listed += ["README.md", "onnx/config.json", "config.json", "model.safetensors", "pytorch_model.bin"]
    assert {path.name for path in store.source_folder("a/b").iterdir()} == {
        "config.json",
        "model.safetensors",
    }


def test_a_repository_with_no_model_is_an_error(listed):
    listed.append("README.md")
    with pytest.raises(InputError, match="Cannot get a/b from Hugging Face"):
        store.source_folder("a/b")
