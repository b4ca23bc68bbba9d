"""Which reads count as the sources of the tracked code."""

import linecache
import traceback
from concurrent.futures import ThreadPoolExecutor

from dynaprobe.core.source_tracking import track_sources


def test_only_the_calling_thread_and_new_threads_are_tracked(tmp_path):
    files = config, run_id, weights = [tmp_path / name for name in ("config.json", "run", "weights.bin")]
    for file in files:
        file.write_text("content")
    with ThreadPoolExecutor(1) as supervisor:
        supervisor.submit(run_id.read_text).result()
        with track_sources() as tracker, ThreadPoolExecutor(1) as loader:
            supervisor.submit(run_id.read_text).result()
            loader.submit(weights.read_text).result()
            config.read_text()
    assert tracker.files == [config, weights]


def test_a_stack_trace_does_not_make_the_caller_a_source():
    linecache.clearcache()
    with track_sources() as tracker:
        traceback.format_stack()
    assert tracker.files == []
