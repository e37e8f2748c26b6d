"""How anything is timed."""

import statistics
import time
from collections.abc import Callable

WARM_UP_SECONDS = 0.05
SAMPLE_SECONDS = 0.25
MIN_RUNS = 3


Action = Callable[[], object]


def run_for(seconds: float, fewest: int, action: Action, prepare: Action) -> list[float]:
    """Repeats `action`, and returns each run's milliseconds."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < fewest or time.perf_counter() < deadline:
        prepare()
        start = time.perf_counter()
        action()
        times.append((time.perf_counter() - start) * 1e3)
    return times


def median_ms(action: Action, prepare: Action = lambda: None) -> float:
    """The median time of warm runs. `prepare` comes before each, off the clock."""
    run_for(WARM_UP_SECONDS, 1, action, prepare)
    return statistics.median(run_for(SAMPLE_SECONDS, MIN_RUNS, action, prepare))
