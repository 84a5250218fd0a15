"""Getting a model's files, from a stand-in for the hub's client."""

from types import SimpleNamespace

import huggingface_hub
import pytest

from turnscope.core.errors import InputError
from turnscope.pipeline.providers.local.models import store

FILES = [
    "README.md",
    "model.safetensors",
    "onnx/a.json",
    "config.json",
    "tokenizer.json",
    "pytorch_model.bin",
]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = SimpleNamespace(downloads_left=99)

    def listing(_):
        if not hub.downloads_left:
            raise ConnectionError("No route")
        return FILES

    def fetch(repository, name):
        if not (tmp_path / name).exists():
            listing(repository)
            hub.downloads_left -= 1
            (tmp_path / name).touch()
        return str(tmp_path / name)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", listing)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    return hub


def test_only_the_models_own_files_are_fetched_and_then_it_needs_no_network(hub):
    folder = store.source_folder("a/b")
    assert {path.name for path in folder.iterdir()} == {"config.json", "tokenizer.json", "model.safetensors"}
    hub.downloads_left = 0
    assert store.source_folder("a/b") == folder


@pytest.mark.parametrize("fetched", [0, 1, 2])
def test_a_download_that_was_cut_short_is_not_taken_for_the_model(hub, fetched):
    hub.downloads_left = fetched
    for _ in range(2):
        with pytest.raises(InputError, match=r"Cannot get a/b.* from Hugging Face: No route\. Check"):
            store.source_folder("a/b")
    hub.downloads_left = 99
    assert (store.source_folder("a/b") / "model.safetensors").exists()
