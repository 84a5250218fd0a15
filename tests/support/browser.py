"""A real Chromium, and what every page must be in it."""

import shutil
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from tests.support.running import need

SIZES = ({"width": 1280, "height": 800}, {"width": 390, "height": 844})
# The smallest text, any word that is broken though it is short, and how far the page scrolls sideways.
LAYOUT = """() => {
  const sizes = [...document.querySelectorAll("svg text")].map((text) => text.getBoundingClientRect().height);
  const broken = [];
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    for (const word of walker.currentNode.data.matchAll(/(?<!\\S)[A-Za-z]{2,12}(?!\\S)/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  const wide = [document.documentElement, ...document.querySelectorAll(".scroll")];
  const sideways = Math.max(...wide.map((one) => one.scrollWidth - one.clientWidth));
  return [Math.min(99, ...sizes.filter(Boolean)), broken, sideways];
}"""


@contextmanager
def served(folder):
    """The address of `folder` on Python's own server, which sends only whole files."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def handle(self):
            # A browser hangs up once it has read enough of a recording.
            with suppress(ConnectionError):
                super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def open_page(flags=(), env=None, **options):
    """Fails if the page logs anything, or asks anything of a host that is not this machine."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need(chromium, "Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=list(flags),
            env=env,
            ignore_default_args=["--mute-audio"] if env else [],
        )
        page, problems = browser.new_context(**options).new_page(), []
        own = "nothing" if options.get("offline") else "http://127.0.0.1:"
        page.context.on("console", lambda message: problems.append(message.text))
        page.context.on("weberror", lambda error: problems.append(error.error))
        page.on(
            "request",
            lambda one: (
                one.url.startswith("http") and not one.url.startswith(own) and problems.append(one.url)
            ),
        )
        yield page
    assert not problems


def check_everywhere(page):
    """At both widths and in both schemes, with all that is folded open."""
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    backgrounds = set()
    for size in SIZES:
        page.set_viewport_size(size)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            # Preloading would fetch, which the pages' own policy forbids.
            found = (
                Axe()
                .run(page, options={"resultTypes": ["violations"], "preload": False})
                .response["violations"]
            )
            serious = [one for one in found if one["impact"] in ("serious", "critical")]
            assert [(one["id"], one["nodes"][0]["html"]) for one in serious] == [], (size, scheme)
        smallest, broken, sideways = page.evaluate(LAYOUT)
        assert (smallest >= 11, broken, sideways) == (True, [], 0), size
    assert len(backgrounds) == 2
