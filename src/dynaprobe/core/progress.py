"""Progress bars that appear only when work takes a while."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

from tqdm import tqdm

_style: dict[str, Any] = {"delay": 5, "leave": False}


def track_progress[Item](items: Sequence[Item], label: str) -> Iterable[Item]:
    return tqdm(items, desc=label, **_style) if len(items) > 1 else items


def enable_line_progress(title: str) -> None:
    """Print progress as periodic full lines, for jobs that share a terminal or write to a log."""
    # The default lock is a semaphore, which needs a tracker process and leaks when a job exits.
    tqdm.set_lock(threading.RLock())
    line = title + ": {desc} {percentage:.0f}%, {remaining} left\n"
    _style.update(bar_format=line, delay=20, mininterval=20, maxinterval=60, leave=True, position=0)
