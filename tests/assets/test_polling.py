import threading

import pytest

from touchup_pipeline.assets import polling
from touchup_pipeline.assets.polling import BackgroundPoller


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def test_hung_call_is_restarted_only_after_max_call_seconds(release, monkeypatch):
    poller = BackgroundPoller()
    assert poller.poll({"source": release.wait}, timeout_seconds=0) == {}
    assert poller.poll({"source": lambda: "second call"}, timeout_seconds=None) == {}
    monkeypatch.setattr(polling, "MAX_CALL_SECONDS", 0)
    results = poller.poll({"source": lambda: "third call"}, timeout_seconds=None)
    assert results == {"source": "third call"}


def test_error_of_a_call_is_raised_once():
    poller = BackgroundPoller()
    with pytest.raises(ZeroDivisionError):
        poller.poll({"source": lambda: 1 / 0}, timeout_seconds=None)
    assert poller.poll({"source": lambda: 1}, timeout_seconds=None) == {"source": 1}
