# SPDX-License-Identifier: GPL-2.0
"""`--format speedscope`, in the real speedscope. `make test-bidprof-speedscope` runs this."""

import os
import subprocess
import tarfile
from pathlib import Path

import chromium
import pytest
from chromium import ActionChains
from harness import settings
from selenium.webdriver.support.ui import WebDriverWait
from support import bidprof
from timed_recordings import WAITS, TimedRecording

VERSION = "1.25.0"
ODD_NAME = 'say<"a\\b", 函数></script>'


@pytest.fixture(scope="module")
def page():
    folder = settings.load().build_dir("speedscope")
    archive = folder / f"speedscope-{VERSION}.tgz"
    if not archive.exists():
        folder.mkdir(parents=True, exist_ok=True)
        trust = {"NODE_EXTRA_CA_CERTS": os.environ.get("SSL_CERT_FILE", "")}
        fetch = ["npm", "pack", "--silent", f"speedscope@{VERSION}"]
        subprocess.run(fetch, cwd=folder, env=os.environ | trust, check=True)
    with tarfile.open(archive) as package:
        package.extractall(folder, filter="data")
    return (folder / "package/dist/release/index.html").as_uri()


@pytest.fixture(scope="module")
def browser():
    # It draws with WebGL.
    with chromium.start("use-angle=swiftshader", "enable-unsafe-swiftshader") as driver:
        yield driver


def wait_for(browser, wanted):
    def text(_):
        shown = browser.find_element("tag name", "body").text
        return wanted in shown and shown

    return WebDriverWait(browser, 120).until(text)


def load(browser, page, recording):
    bidprof("report", recording.save(), "-o", "out.json")
    browser.get(page)
    wait_for(browser, "Browse")
    browser.find_element("id", "file").send_keys(str(Path("out.json").absolute()))


def function_at(browser, share):
    """What the tooltip says, on the second row at this share of the timeline."""
    chart = browser.find_elements("tag name", "canvas")[-1]
    width, height = chart.size["width"], chart.size["height"]
    for nudge in (0, 1):
        x, y = round(width * (share - 0.5)) + nudge, 50 - height // 2
        ActionChains(browser).move_to_element_with_offset(chart, x, y).pause(0.5).perform()
    return browser.find_element("tag name", "body").text


def test_each_thread_has_its_timeline(browser, page):
    recording = TimedRecording(seconds=4)
    recording.sample(["main", "render"], 1000, at=3, comm="ui", pid=7)
    recording.sample(["main", ODD_NAME], 2000, at=0, comm="ui", pid=7)
    recording.sample(["start", "compress"], 500, at=1, comm="worker", pid=7, tid=8)
    load(browser, page, recording)
    wait_for(browser, "ui (pid 7, tid 7)")

    assert f"2.00s (50%) {ODD_NAME}" in function_at(browser, 0.25)
    idle = function_at(browser, 0.62)
    assert ODD_NAME not in idle and "render" not in idle
    assert "1.00s (25%) render" in function_at(browser, 0.9)

    ActionChains(browser).send_keys("n").perform()
    wait_for(browser, "worker (pid 7, tid 8)")
    ActionChains(browser).send_keys("3").perform()
    assert "500.00ms" in wait_for(browser, "compress")


def test_waits_have_their_length(browser, page):
    load(browser, page, TimedRecording(WAITS).sample(["main", "sleep"], at=1, wait=2.5))
    wait_for(browser, "thread (pid 1, tid 1)")
    assert "2.50s (71%) sleep" in function_at(browser, 0.5)
