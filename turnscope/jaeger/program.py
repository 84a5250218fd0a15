"""Finding Jaeger's program, or downloading its official release."""

import hashlib
import io
import os
import platform
import shutil
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx2

from turnscope.core.errors import InputError
from turnscope.core.secrets import brief
from turnscope.net.network import proxy_for, trusted_certificates
from turnscope.results.folders import write_whole

# compose.yaml pins the same.
VERSION = "2.20.0"
RELEASES = "https://github.com/jaegertracing/jaeger/releases/download"
_PLATFORMS = ("linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64", "windows-amd64")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_TIMEOUT_S = 30
_INSTALL = "put `jaeger` from https://www.jaegertracing.io/download/ on the PATH"


@dataclass(frozen=True)
class Program:
    path: Path
    major: Literal[1, 2]


def find_program(say: Callable[[str], None]) -> Program:
    """The user's own, or else the release that we keep, which is downloaded once."""
    if own := shutil.which("jaeger"):
        return Program(Path(own), 2)
    if own := shutil.which("jaeger-all-in-one"):
        return Program(Path(own), 1)
    system, machine = platform.system().lower(), platform.machine().lower()
    if (target := f"{system}-{_ARCHITECTURES.get(machine, machine)}") not in _PLATFORMS:
        raise InputError(
            f"No Jaeger is on the PATH, and none is downloaded for {target}. Build one: {_INSTALL}."
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "turnscope"
    path = cache / f"jaeger-{VERSION}-{target}" / ("jaeger.exe" if system == "windows" else "jaeger")
    if not os.access(path, os.X_OK):
        _download(path, say)
    return Program(path, 2)


def _download(path: Path, say: Callable[[str], None]) -> None:
    """The archive is named as `path`'s folder, and holds that folder."""
    release, name = f"{RELEASES}/v{VERSION}", f"{path.parent.name}.tar.gz"
    say(f"No Jaeger is on the PATH. Downloading {release}/{name}, about 60 MB, to {path.parent}")
    # The files of sums for each platform list the programs inside an archive. This one lists the archives.
    lines = _get(f"{release}/jaeger-{VERSION}.sha256sum.txt").decode(errors="replace").splitlines()
    sums = {listed.strip(" *"): digest for digest, _, listed in (line.partition(" ") for line in lines)}
    if name not in sums:
        raise InputError(f"Jaeger's release gives no SHA-256 sum for {name}. Try again, or {_INSTALL}.")
    archive = _get(f"{release}/{name}")
    if hashlib.sha256(archive).hexdigest() != sums[name]:
        raise InputError(f"{name} does not have its release's SHA-256 sum. Try again, or {_INSTALL}.")
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            program = files.extractfile(f"{path.parent.name}/{path.name}")
            content = program.read() if program else b""
    except (tarfile.TarError, KeyError):
        content = b""
    if not content:
        raise InputError(f"{name} holds no {path.name}. Instead, {_INSTALL}.")
    write_whole(path, content)
    path.chmod(0o700)


def _get(url: str) -> bytes:
    try:
        reply = httpx2.get(
            url,
            follow_redirects=True,
            timeout=_TIMEOUT_S,
            proxy=proxy_for(url),
            verify=trusted_certificates(),
            trust_env=False,
        )
    except httpx2.HTTPError as error:
        cause = brief(str(error) or type(error).__name__)
    else:
        if reply.is_success:
            return reply.content
        cause = f"HTTP {reply.status_code}"
    raise InputError(f"Cannot download {url}: {cause}. Check the network, or {_INSTALL}.")
