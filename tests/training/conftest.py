import signal

import pytest

from seren_torchrl import Agent


@pytest.fixture
def stop_at(monkeypatch):
    """Return a function that schedules a SIGTERM to this process at each of the given frame counts."""
    update, stop_frames = Agent.update, []

    def update_and_signal(agent):
        update(agent)
        if stop_frames and agent.frames >= stop_frames[0]:
            stop_frames.pop(0)
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Agent, "update", update_and_signal)
    return lambda *frames: stop_frames.extend(frames)
