"""A real Jaeger 1.x, as `turnscope jaeger` starts it."""

import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

from tests.support.browser import open_page
from tests.support.running import need
from turnscope.jaeger.process import running
from turnscope.jaeger.program import Program


def fetch(url):
    try:
        with urlopen(url, timeout=5) as response:
            return json.load(response)
    except OSError:
        return None


def real_jaeger():
    need(path := shutil.which("jaeger-all-in-one"), "jaeger-all-in-one is not on PATH; conda-forge has it")
    return Path(path)


@contextmanager
def jaeger_page(**options):
    """A browser that can reach only this machine. Jaeger 1.31 would fetch its icons' font from a CDN."""

    def without_font(route):
        route.fulfill(content_type="text/css", body=re.sub("@font-face{[^}]*}", "", route.fetch().text()))

    with open_page(["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"], **options) as page:
        page.route("http://127.0.0.1:*/**/*.css", without_font)
        yield page


@contextmanager
def running_jaeger():
    with running(Program(real_jaeger(), 1), 0) as jaeger:
        yield SimpleNamespace(zipkin=jaeger.receiver.url, ui=jaeger.ui)
