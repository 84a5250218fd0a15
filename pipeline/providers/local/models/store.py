"""Where models come from, and the cache that their converted forms live in."""

import fnmatch
import hashlib
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from turnscope.core.errors import InputError
from turnscope.core.text_files import user_path

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# Left in the cached copy of a repository that held a CTranslate2 model already.
READY_FLAG = "came-ready"
_WEIGHTS = ("model*.safetensors", "model.bin")
# The weights come last, so that a download that has them has the rest.
_MODEL_FILES = ("*.json", "*.jinja", "vocabulary.*", *_WEIGHTS)
_OTHER_SOURCES = "Or give a local path as the model, or use --preset sim, which needs no download."


def cache_root() -> Path:
    if chosen := os.environ.get("TURNSCOPE_CACHE"):
        return user_path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "turnscope"


def check_name(model: str, setting: str) -> None:
    """Refuse at once what can be neither a folder nor a repository."""
    if not user_path(model).is_dir() and not _REPOSITORY.fullmatch(model):
        raise InputError(
            f"{setting} is {model!r}, which is neither a folder nor a Hugging Face name "
            "such as openai/whisper-base. Check the spelling."
        )


def is_ctranslate2(model: str) -> bool:
    """Whether `model` comes ready for CTranslate2, with no checkpoint to convert for another runtime."""
    if not user_path(model).is_dir() and any(cache_root().glob(f"{_cache_key(model)}.*-onnx-?")):
        return False
    came_ready = any(cache_root().glob(f"{_cache_key(model)}.*-ct2-?/{READY_FLAG}"))
    return came_ready or (source_folder(model) / "model.bin").exists()


def source_folder(model: str) -> Path:
    """The model's own files: the user's folder, or a download."""
    if (folder := user_path(model)).is_dir():
        return folder
    from huggingface_hub import list_repo_files

    # Not snapshot_download: it lists a repository by its commit, and some mirrors list only a branch.
    folder = download_file(model, "config.json").parent
    try:
        names = [name for name in list_repo_files(model) if "/" not in name]
    except Exception as error:
        if any(any(folder.glob(pattern)) for pattern in _WEIGHTS):
            return folder
        raise _unavailable(model, error, _OTHER_SOURCES) from error
    for pattern in _MODEL_FILES:
        for name in fnmatch.filter(names, pattern):
            download_file(model, name)
    return folder


def download_file(repository: str, name: str, remedy: str = _OTHER_SOURCES) -> Path:
    """Shows a progress bar, goes on where an interrupted run stopped, and needs no network once cached."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # The hub raises its own, httpx's and the system's errors.
        raise _unavailable(f"{repository}/{name}", error, remedy) from error


def converted(model: str, form: str, convert: Callable[[Path], None]) -> Path:
    """The cached folder for `model` in `form`; `convert` fills it the first time.

    The folder appears by a rename, so one that exists is whole, and using it needs no network.
    """
    target = cache_root() / f"{_cache_key(model)}.{form}"
    if target.is_dir():
        return target
    draft = target.with_name(target.name + ".draft")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                try:
                    convert(draft)
                    draft.rename(target)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"Cannot prepare {model} in {target.parent}: {error}. Check that the model's files are whole "
            "and that the disk has room, or set TURNSCOPE_CACHE to another folder."
        ) from error
    return target


def copy_files(source: Path, target: Path, *names: str) -> None:
    """Copy those of `names` that exist, or with no names every file."""
    for file in [source / name for name in names] or source.iterdir():
        if file.is_file():
            shutil.copyfile(file, target / file.name)


def _cache_key(model: str) -> str:
    path = user_path(model)
    if not path.exists():
        return model.replace("/", "--")
    # A user's own files can change under the same name.
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    state = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return f"{path.resolve().name}-{hashlib.sha256(repr(state).encode()).hexdigest()[:12]}"


def _unavailable(name: str, error: Exception, remedy: str) -> InputError:
    cause = str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
    return InputError(
        f"Cannot get {name} from Hugging Face: {cause}. Check the name and the network. {remedy}".strip()
    )
