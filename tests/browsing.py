"""Headless Chromium, which can reach only loopback."""

import contextlib
import os
import shutil
import time

from selenium import webdriver


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return result


@contextlib.contextmanager
def open_browser(url):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = [
        "--headless",
        "--window-size=900,640",
        "--enable-unsafe-swiftshader",
        "--no-first-run",
        "--disable-quic",
    ]
    flags += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] + ["--no-sandbox"] * (
        os.geteuid() == 0
    )
    for flag in flags:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.set_script_timeout(120)
        browser.get(url)
        yield browser
