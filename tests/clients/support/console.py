"""The web console, in headless Chromium."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from typing import Any

from playwright.sync_api import Browser, ConsoleMessage, Locator, Request, expect, sync_playwright

from .waiting import PATIENCE_SECONDS

BROWSERS = ["chromium", "chromium-browser", "google-chrome"]
# So that Chromium talks to nothing but the broker. Playwright adds an empty profile, and what root needs.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
# After a slow answer the console rests for up to 20 s.
PATIENCE_MS = (PATIENCE_SECONDS + 20) * 1000


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    path = os.environ.get("CHROMIUM_BIN") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if not path:
        raise RuntimeError("install Chromium or set CHROMIUM_BIN, or use `tests/run clients`")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as browser:
        yield browser


class Console:
    """One tab. The options are those of Playwright's `new_context`."""

    def __init__(self, browser: Browser, origin: str, **options: Any):
        self.origin = origin
        self.requests: list[Request] = []
        self._complaints: list[str] = []
        self._context = browser.new_context(**options)
        self._context.set_default_timeout(PATIENCE_MS)
        self.page = self._context.new_page()
        self.page.on("request", lambda request: self.requests.append(request))
        self.page.on("pageerror", lambda error: self._complaints.append(str(error)))
        self.page.on("console", self._note)
        self.main = self.page.get_by_role("main")
        self.dialog = self.page.get_by_role("dialog")

    def _note(self, message: ConsoleMessage) -> None:
        # An answer such as 401 is logged too, and the console deals with those.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self._complaints.append(message.text)

    def visit(self, route: str) -> "Console":
        self.page.goto(f"{self.origin}/console/#{route}")
        return self

    def close(self) -> None:
        """Fails if a script threw, the content security policy was breached, or anything came from elsewhere."""
        self._context.close()
        assert self._complaints == []
        assert [request.url for request in self.requests if not request.url.startswith(f"{self.origin}/")] == []

    def button(self, label: str) -> Locator:
        return self.page.get_by_role("button", name=label, exact=True)

    def link(self, label: str) -> Locator:
        return self.main.get_by_role("link", name=label, exact=True)

    def card(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title, exact=True)

    def figure(self, label: str) -> Locator:
        return self.page.get_by_role("group", name=label, exact=True).locator("strong")

    def names(self, within: Locator | None = None) -> Locator:
        """The first column of a table of queues or clients."""
        return (within or self.main).locator("td:first-child a")

    def sign_in(self, secret: str, profile: str = "") -> None:
        self.page.get_by_label("ClientProfile").fill(profile)
        self.page.get_by_label("Password or admin token").fill(secret)
        self.page.keyboard.press("Enter")

    def next_answer(self, path: str, visiting: str | None = None) -> bytes:
        """Waits until the console asks for this under /api/v1/, by itself or on visiting a route."""
        with self.page.expect_request_finished(lambda request: f"/api/v1/{path}" in request.url) as finished:
            if visiting:
                self.visit(visiting)
        response = finished.value.response()
        assert response
        return response.body()
