# SPDX-License-Identifier: GPL-2.0
"""A server that takes its time."""

import os
import time

from receiver import OK, Receiver
from support import bidprof
from timed_recordings import TimedRecording


def test_a_server_that_answers_after_20_seconds_gets_the_file_once(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    os.mkdir("day")
    TimedRecording().sample(["f"]).save("day/a.bid")
    with Receiver() as server:
        server.start(default=lambda _: time.sleep(20) or OK)
        bidprof("push", "day", server.url)
        assert server.stacks() == ["f"]
