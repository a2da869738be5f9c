"""A cancellation flag that compiled loops can poll."""

import numpy as np


class CancellationToken:
    """Set by the driver at the deadline or on Ctrl-C. Compiled code polls `flag[0]` without the GIL."""

    def __init__(self) -> None:
        self.flag = np.zeros(1, np.int64)

    def set(self) -> None:
        self.flag[0] = 1

    def is_set(self) -> bool:
        return bool(self.flag[0])
