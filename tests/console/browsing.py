"""A real headless Chromium and a real `phasescout ui`, for the tests and the benchmark of the page."""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-unsafe-swiftshader",  # WebGL without a graphics card, for the view of three axes
]
COMMAND = [sys.executable, "-c", "import typer; from phasescout.console.commands.ui import ui; typer.run(ui)"]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def served(path):
    """Run `phasescout ui`, and give the address that it prints."""
    with subprocess.Popen([*COMMAND, str(path)], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.send_signal(signal.SIGINT)
            try:
                server.wait(20)
            finally:
                server.kill()


def selector(**name):
    """The element with one of the page's structured ids, such as `field="phase"`."""
    return f"[id='{json.dumps(name, separators=(',', ':'))}']"
