"""`live --web`, running."""

import re
import subprocess
from contextlib import contextmanager

from tests.support.running import TURNSCOPE, set_flags

ALLOWED = ["--use-fake-ui-for-media-stream", "--autoplay-policy=no-user-gesture-required"]


@contextmanager
def web_call(folder, overrides=(), *more, port=0, program=(TURNSCOPE,)):
    """The process, with its page's `url`."""
    flags = ["--port", str(port), "--preset", "sim", "--out", folder, *set_flags(overrides), *more]
    command = [*program, "live", "--web", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.url = next(
                found[0] for line in process.stderr if (found := re.search(r"http://\S+", line))
            )
            yield process
        finally:
            process.kill()
