"""Tells the other ranks of a call that raises before it has started.

They would otherwise pair their call with this rank's next one of the same name.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ._errors import HorovodInternalError
from ._matching import Description, Kind
from ._process_sets import global_process_set, negotiator_of, start, submitted

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def fails_on_all_ranks(
    kind: Kind, name_suffix: str = ""
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """For a function whose first call is of this `kind`, and has its `name` with the suffix."""

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        parameters = inspect.signature(function).parameters

        @functools.wraps(function)
        def guarded(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
            calls_before = submitted.count
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if submitted.count == calls_before and not isinstance(error, HorovodInternalError):
                    given = dict(zip(parameters, args, strict=False)) | kwargs
                    name = None if given.get("name") is None else f"{given['name']}{name_suffix}"
                    # Without a valid process set, there is no one to tell.
                    with contextlib.suppress(Exception):
                        negotiator = negotiator_of(given.get("process_set", global_process_set))  # type: ignore[arg-type]
                        start(negotiator, name, Description(kind), fault=str(error) or repr(error))
                raise

        return guarded

    return decorate
