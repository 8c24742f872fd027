import io
import sys
import threading

import numpy as np
import pytest

import steadyrank
from steadyrank.core.progress import track_steps
from steadyrank.estimators.display import progress


class Screen(io.StringIO):
    """A standard error that lets a test wait until some text has been drawn."""

    def __init__(self, terminal):
        super().__init__()
        self.terminal, self.changed = terminal, threading.Condition()

    def isatty(self):
        return self.terminal

    def flush(self):
        with self.changed:
            self.changed.notify_all()

    def has_text(self, text):
        with self.changed:
            return self.changed.wait_for(lambda: text in self.getvalue(), timeout=30)


def watch_progress(monkeypatch, terminal, quiet_seconds=0.0):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Screen(terminal))
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.01)
    return sys.stderr


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_step_is_shown(monkeypatch, terminal):
    screen = watch_progress(monkeypatch, terminal)
    with progress.show_progress("Fit"):
        for step in track_steps(range(4), "[b]folds"):
            if step == 2:
                assert screen.has_text("[b]folds 2/4")
    assert screen.getvalue().endswith("\x1b[2K" if terminal else "\n")
    assert ("\r" in screen.getvalue()) == terminal


def test_quick_work_shows_nothing(monkeypatch):
    screen = watch_progress(monkeypatch, True, quiet_seconds=600)
    with progress.show_progress("Fit"):
        list(track_steps(range(4), "folds"))
    assert not screen.getvalue()


@pytest.mark.parametrize("verbose", [True, False])
def test_only_a_verbose_estimator_shows_progress(monkeypatch, verbose):
    screen = watch_progress(monkeypatch, True)
    X = np.random.default_rng(0).normal(size=(200, 50))
    steadyrank.RobustLasso(verbose=verbose).fit(X, X[:, 0] + X[::-1, 1])
    assert ("RobustLasso" in screen.getvalue()) == verbose
