"""What the user asked for."""

from __future__ import annotations

from typing import NamedTuple

# The command passes the settings in this variable, as JSON.
SETTINGS_VARIABLE = "RANKWISE_RECORD"
# What steps can be found from, the best last.
STEP_SOURCES = ("collective", "model", "backward", "optimizer")


class Settings(NamedTuple):
    out: str
    # The file through which rank 0 tells the command what it has recorded.
    log: str
    warmup: int
    steps: int
    steps_from: str
    stop: bool
    watch: bool
    hang_after: float | None
    memory: bool
