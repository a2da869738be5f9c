"""Progress output on stderr: messages, and a bar on a terminal or an occasional line in a log."""

from __future__ import annotations

import math
import sys
from typing import Any

_LOG_INTERVAL_SECONDS = 20.0


class Progress:
    """Any thread may set the fields; the supervising one draws them.

    Attributes:
        label: The label of the current map.
        done_count: The number of finished tasks with this label, over all maps.
        total_count: The number of submitted tasks with this label.
        best_value: The lowest objective so far.
    """

    def __init__(self, is_enabled: bool) -> None:
        self.label = ""
        self.done_count = 0
        self.total_count = 0
        self.best_value = math.inf
        self._is_enabled = is_enabled
        self._bar: Any = None
        self._next_log_time = _LOG_INTERVAL_SECONDS

    def add_tasks(self, label: str, count: int) -> None:
        """Add `count` tasks to the total of `label`. A new label resets the counts."""
        if label != self.label:
            self.label, self.done_count, self.total_count = label, 0, 0
        self.total_count += count

    def say(self, text: str) -> None:
        if bar := self._bar:
            bar.write(text, file=sys.stderr)
        elif self._is_enabled:
            print(text, file=sys.stderr, flush=True)

    def draw(self, seconds: float, time_limit: float) -> None:
        """Display the state at `seconds`. With a finite `time_limit`, the bar measures time."""
        if not (self._is_enabled and self.total_count):
            return
        text = f"{self.done_count}/{self.total_count} {self.label}, {seconds:.0f} s"
        if self.best_value < math.inf:
            text += f", best objective {self.best_value:.6g}"
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            self._draw_bar(seconds / time_limit if time_limit < math.inf else self.done_count / self.total_count, text)
        elif seconds >= self._next_log_time:
            self._next_log_time = seconds + _LOG_INTERVAL_SECONDS
            self.say(text)

    def clear(self) -> None:
        bar, self._bar = self._bar, None
        if bar:
            bar.close()

    def _draw_bar(self, fraction: float, text: str) -> None:
        if not self._bar:
            from tqdm import tqdm

            self._bar = tqdm(total=1, file=sys.stderr, leave=False, dynamic_ncols=True, bar_format="|{bar:24}| {desc}")
        self._bar.n = min(fraction, 1)
        self._bar.set_description_str(text)
