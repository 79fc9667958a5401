"""The analyser's report, for scripts and notebooks."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rankwise import _native, _notebook

if TYPE_CHECKING:
    import pandas


def analyze(
    path: str | os.PathLike[str],
    *,
    steps: Iterable[int] = (),
    communication: str | Iterable[str] = (),
    baseline: str | os.PathLike[str] | None = None,
    peak_tflops: float | Mapping[str, float] | None = None,
    peak_gbps: float | None = None,
) -> "Report":
    """Analyses PyTorch Profiler traces, as `rankwise analyze` does.

    Args:
        path: A trace, a folder or archive of them, a TensorBoard log directory, or the address
            of any of those in an object store.
        steps: The numbers of the steps to cover. By default, all.
        communication: Regular expressions for more kernels and annotations to count as
            communication.
        baseline: A file from `rankwise bench --json`, nccl-tests or PARAM, to compare the job's
            collectives with.
        peak_tflops: The device's dense peak, for every type or by type, as in `{"bf16": 989}`.
        peak_gbps: The peak bandwidth of its memory. Both are known for common devices.

    Raises:
        OSError: A path cannot be opened.
        ValueError: `path` holds no trace that can be read. If only some cannot, each is a warning.
    """
    return Report(load(path, list(steps), texts(communication), peak_tflops, peak_gbps, baseline))


def texts(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def load(
    path: str | os.PathLike[str],
    steps: list[int],
    communication: list[str],
    peak_tflops: float | Mapping[str, float] | None = None,
    peak_gbps: float | None = None,
    baseline: str | os.PathLike[str] | None = None,
    changes: Mapping[str, object] | None = None,
) -> _native.Report:
    """Analyses the traces, and warns the caller's caller of those that cannot be read."""
    measured = None if baseline is None else os.path.expanduser(baseline)
    peaks: list[tuple[str | None, float]] = []
    if isinstance(peak_tflops, Mapping):
        peaks.extend(peak_tflops.items())
    elif peak_tflops is not None:
        peaks.append((None, peak_tflops))
    native = _native.Report(
        os.path.expanduser(path), steps, communication, measured, (peaks, peak_gbps), changes
    )
    warn_of_unreadable(json.loads(native.overview())["skipped"], stacklevel=4)
    return native


def warn_of_unreadable(skipped: list[dict[str, Any]], stacklevel: int = 3) -> None:
    """By default, warns the code that called this function's caller."""
    for file in skipped:
        if file["unreadable"]:
            warnings.warn(f"skipped {file['path']!r}: {file['reason']}", stacklevel=stacklevel)


def data_frame(text: str | None, name: str, names: Iterable[str]) -> "pandas.DataFrame":
    """The table `name` from its JSON, which is None if it is not one of `names`."""
    if text is None:
        raise ValueError(f"there is no table {name!r}; the tables are {', '.join(names)}")
    return frame(text)


def frame(text: str) -> "pandas.DataFrame":
    """A table from its JSON."""
    table = json.loads(text)
    rows: pandas.DataFrame = _frame_class()(table["rows"], columns=table["columns"])
    return rows


def _frame_class() -> "type[pandas.DataFrame]":
    try:
        import pandas
    except ImportError as error:
        raise ImportError("tables need pandas: pip install 'rankwise[pandas]'") from error
    return pandas.DataFrame


class Report:
    """What `analyze` found. In a notebook it displays as a summary of each run."""

    def __init__(self, native: _native.Report) -> None:
        self._native = native

    def to_dict(self) -> dict[str, Any]:
        """The JSON of `rankwise analyze --json`."""
        report: dict[str, Any] = json.loads(self._native.json())
        return report

    @property
    def tables(self) -> dict[str, str]:
        """The names that `table` takes, and what each table's rows are."""
        return dict(_native.TABLES)

    def table(self, name: str) -> "pandas.DataFrame":
        """One table as a pandas frame, with the rows of every run and rank.

        Times are microseconds. A figure that the traces cannot support is missing, not 0.
        """
        return data_frame(self._native.table(name, None), name, self.tables)

    def events(self, rank: int | None = None, *, run: str | None = None) -> "pandas.DataFrame":
        """One rank's events as a pandas frame. Its trace is read again for this.

        Args:
            rank: By default, the run's lowest.
            run: Part of a run's name, if there are several. By default, the one that matters most.
        """
        columns = json.loads(self._native.events(self._native.find_run(run), rank))
        words = columns.pop("texts")
        for name in ("name", "step", "thread", "operator", "input_shapes"):
            columns[name] = [None if index is None else words[index] for index in columns[name]]
        whole_numbers = dict.fromkeys(("device", "stream", "parent", "bytes"), "Int64")
        events: pandas.DataFrame = _frame_class()(columns).astype(whole_numbers)
        return events

    def __repr__(self) -> str:
        runs = json.loads(self._native.overview())["runs"]
        return f"<rankwise.Report of {', '.join(repr(run['name']) for run in runs)}>"

    def _repr_html_(self) -> str:
        return _notebook.render(self._native)
