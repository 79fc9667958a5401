"""The names and signatures that releases have promised. Additions pass; anything else fails.

To record a release, install it and run this file as a script.
"""

import enum
import importlib
import inspect
import json
from pathlib import Path

import pytest
import torch

FIXTURE = Path(__file__).parent / "fixtures" / "released-names.json"
MODULES = ["rankwise", "rankwise.torch", "rankwise.horovod", "rankwise.horovod.elastic"]
PROTOCOLS = {"__init__", "_repr_html_"}
# Released names whose classes only raised NotImplementedError.
STAND_INS = {
    f"rankwise.horovod.{name}"
    for name in [
        *("add_process_set", "remove_process_set", "start_timeline", "stop_timeline", "join"),
        *("grouped_allgather", "grouped_allgather_async", "sparse_allreduce_async"),
        *("grouped_reducescatter", "grouped_reducescatter_async", "elastic.run"),
    ]
}


def surface():
    """What each public name is, including the members of public classes."""
    found = {}
    for path in MODULES:
        module = importlib.import_module(path)
        public = [name for name in vars(module) if not name.startswith("_")]
        for name in getattr(module, "__all__", public):
            found |= describe(f"{path}.{name}", getattr(module, name))
    for name, kind in unnamed_classes().items():
        found |= members(name, kind)
    # Only `analyze` and its like make these, from objects that are not public.
    for name in ("Report", "Diff", "Prediction"):
        del found[f"rankwise.{name}.__init__"]
    return found


def unnamed_classes():
    """Users get objects of these classes, but never name the classes."""
    from rankwise.horovod import Compression, _optimizer

    return {
        "DistributedOptimizer(op=Average)": _optimizer._ReducingGradients,
        "DistributedOptimizer(op=Adasum)": _optimizer._CombiningChanges,
        "Compression.fp16": type(Compression.fp16),
    }


def describe(name, item):
    if isinstance(item, enum.IntEnum):
        return {name: {"is": f"the integer {int(item)}"}}
    if inspect.isclass(item):
        bases = [base for base in (RuntimeError, torch.optim.Optimizer) if issubclass(item, base)]
        kind = " ".join(["a class", *(f"derived from {base.__name__}" for base in bases)])
        return {name: {"is": kind}} | members(name, item, PROTOCOLS)
    if inspect.isfunction(item):
        return {name: {"is": "a function", "parameters": parameters(item)}}
    return {name: {"is": "a value"}}


def members(name, kind, special=()):
    """Those that Rankwise defines. What a class inherits from PyTorch changes with PyTorch."""
    own = (vars(base) for base in kind.__mro__ if base.__module__.startswith("rankwise"))
    found = {}
    for member in {member for names in own for member in names}:
        if not member.startswith("_") or member in special:
            found |= describe(f"{name}.{member}", getattr(kind, member))
    return found


def parameters(function):
    """Each parameter's name, with how it may be passed and its default."""
    found = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        facts = []
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            facts.append(f"at position {position}")
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            facts.append("by name")
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            facts.append(f"optional, {parameter.kind.description}")
        elif parameter.default is not parameter.empty:
            facts.append(f"optional, {spelled(parameter.default)}")
        found[parameter.name] = ", ".join(facts)
    return found


def spelled(default):
    """A default that is a public object goes by its name, since its `repr` holds an address."""
    from rankwise import horovod

    for owner in (horovod, horovod.Compression):
        for name, value in vars(owner).items():
            if value is default and not name.startswith("_"):
                return name
    return repr(default)


def breaks(released, now):
    """What a program written for `released` could no longer do."""
    for name, was in released.items():
        if name in STAND_INS and was["is"] == "a class" and name in now:
            continue
        if name not in now or now[name]["is"] != was["is"]:
            yield f"{name} is no longer {was['is']}"
            continue
        old, new = was.get("parameters", {}), now[name].get("parameters", {})
        for parameter, facts in old.items():
            if not set(facts.split(", ")) <= set(new.get(parameter, "").split(", ")):
                yield f"{name} no longer takes {parameter} {facts}"
        for parameter in new.keys() - old.keys():
            if "optional" not in new[parameter]:
                yield f"{name} now requires {parameter}"


def test_released_names_and_signatures_still_hold():
    assert list(breaks(json.loads(FIXTURE.read_text()), surface())) == []


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda a, b=1, c=2, *, d=3: None, False),
        (lambda a=0, b=1: None, False),
        (lambda a: None, True),
        (lambda a, b: None, True),
        (lambda a, b=2: None, True),
        (lambda x, b=1: None, True),
        (lambda a, c=2, b=1: None, True),
        (lambda a, *, b=1: None, True),
        (lambda a, /, b=1: None, True),
        (lambda a, b=1, *, c: None, True),
        (None, True),
    ],
)
def test_only_additions_pass(changed, is_break):
    released = describe("f", lambda a, b=1: None)
    assert any(breaks(released, describe("f", changed))) == is_break


if __name__ == "__main__":
    entries = (f" {json.dumps(name)}: {json.dumps(it)}" for name, it in sorted(surface().items()))
    FIXTURE.write_text("{\n" + ",\n".join(entries) + "\n}\n")
