"""`rankwise.record()`: what the command `rankwise record` does, from inside a script."""

import os
import subprocess
import sys
from typing import Literal

from rankwise._recording.files import warn
from rankwise._recording.job import Job
from rankwise._recording.settings import SETTINGS_VARIABLE, STEP_SOURCES, Settings
from rankwise._relaunch import COMMAND

_LONGEST_VERDICT_S = 300
_is_recording = False


def record(
    out: str | os.PathLike[str] = "traces",
    *,
    warmup: int = 5,
    steps: int = 6,
    steps_from: Literal["auto", "collective", "model", "backward", "optimizer"] = "auto",
    stop: bool = False,
    watch: bool = False,
    hang_after: float | None = None,
    memory: bool = False,
) -> None:
    """Records this process as `rankwise record` would, whose flags these arguments are.

    Call it on every rank, anywhere before the training loop. It does nothing if the process is
    being recorded already.
    """
    global _is_recording
    if warmup < 1 or steps < 1:
        raise ValueError(f"warmup and steps must be at least 1, not {warmup} and {steps}")
    if steps_from not in ("auto", *STEP_SOURCES):
        raise ValueError(f"steps_from must be auto or one of {STEP_SOURCES}, not {steps_from!r}")
    if hang_after is not None and not 1 <= hang_after < 1e6:
        raise ValueError(f"hang_after must be from 1 to a million seconds, not {hang_after}")
    if stop and watch:
        raise ValueError("a job cannot both stop after its window and be watched")
    from rankwise._recording import hooks

    if _is_recording or (SETTINGS_VARIABLE in os.environ and "_rankwise_recording" in sys.modules):
        return
    _is_recording = True
    folder = os.path.abspath(out)
    log = f"{folder}/.rankwise/{os.urandom(8).hex()}.log"
    settings = Settings(folder, log, warmup, steps, steps_from, stop, watch, hang_after, memory)
    try:
        hooks.install(settings, _Reporter())
    except Exception as error:
        warn(f"this process is not recorded: {error}")


class _Reporter:
    """Rank 0's helper process, which prints what the command would. The job does not need it."""

    def __init__(self) -> None:
        self._helper: subprocess.Popen[bytes] | None = None
        self._parent = os.getpid()

    def start(self, job: Job) -> None:
        if job.rank != 0 or (self._helper is not None and self._parent == os.getpid()):
            return
        settings = job.settings
        command = [*COMMAND, "record", "--out", settings.out]
        command += ["--follow", settings.log, "--warmup", str(settings.warmup)]
        try:
            # In a session of its own, it outlives Ctrl-C and can still print the verdict.
            helper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        except OSError as error:
            warn(f"there will be no verdict; run `rankwise analyze {settings.out}`: {error}")
        else:
            self._helper, self._parent = helper, os.getpid()

    def finish(self) -> None:
        if self._helper is not None and self._parent == os.getpid():
            sys.stdout.flush()
            # A child of `multiprocessing` gets here while its exception is still under way.
            error = getattr(sys, "last_value", None) or sys.exc_info()[1]
            has_succeeded = error is None or (isinstance(error, SystemExit) and not error.code)
            self._helper.communicate(bytes([has_succeeded]), _LONGEST_VERDICT_S)
            if self._helper.returncode != 0:
                warn("the helper that prints the verdict has ended early; run `rankwise analyze`")
