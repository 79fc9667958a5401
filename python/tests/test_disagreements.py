"""One rank makes another call than the rest, or none. No rank may get wrong data in silence."""

import contextlib
import dataclasses
import itertools
import random

import pytest
import rankwise.torch
import torch
import torch.distributed as dist
from jobs import on_ranks
from pytorch_versions import HAS_PYTHON_BACKENDS
from torch.distributed import DistBackendError, ReduceOp

REFUSED = (ValueError, TypeError, AttributeError, NotImplementedError)
ONE = torch.ones(2)


@contextlib.contextmanager
def own_group():
    """For a case that may leave its group unusable."""
    group = dist.new_group()
    yield group
    dist.barrier()
    dist.destroy_process_group(group)


def without_storage():
    tensor = torch.ones(2)
    tensor.untyped_storage().resize_(0)
    return tensor


# By where they are refused: in the engine, in the queue, before it, and in PyTorch's functions.
REFUSALS = [
    lambda group: dist.all_reduce(ONE, ReduceOp.BAND, group),
    lambda group: dist.all_reduce(ONE, ReduceOp.BAND, group, async_op=True).wait(),
    lambda group: dist.all_gather([ONE] * 7, ONE, group),
    lambda group: dist.all_to_all_single(ONE, ONE, [7], [7], group),
    lambda group: group.allreduce([ONE, ONE], dist.AllreduceOptions()),
    lambda group: dist.all_gather_coalesced([[ONE, ONE]] * group.size(), [ONE], group),
    lambda group: dist.all_reduce("no tensor", group=group),
    lambda group: dist.all_reduce(ONE.cfloat(), ReduceOp.MAX, group=group),
    lambda group: dist.all_gather([ONE.int()] * group.size(), ONE, group),
    lambda group: dist.broadcast(ONE, 7, group),
    lambda group: dist.all_gather_object([None] * group.size(), (it for it in ()), group),
    lambda group: dist.barrier(group, no_such_keyword=True),
]


@on_ranks(3, backends=["rankwise"])
def test_a_call_that_one_rank_refuses_fails_on_all():
    for number, refusal in enumerate(REFUSALS):
        with own_group() as group:
            if dist.get_rank() == (culprit := number % 3):
                with pytest.raises(REFUSED):
                    refusal(group)
            message = f"rank {culprit} called a collective after it had refused"
            with pytest.raises(DistBackendError, match=message):
                dist.all_reduce(torch.ones(2), group=group)


@on_ranks(2, backends=["rankwise"])
@pytest.mark.parametrize("keyword", ["group", "grp"])
def test_a_call_whose_group_is_no_group_fails_in_whichever_was_meant(keyword):
    for group in (dist.group.WORLD, dist.new_group()):
        if dist.get_rank() == 1 and group is dist.group.WORLD:
            with pytest.raises(REFUSED):
                dist.all_reduce(torch.ones(2), **{keyword: [0, 1]})
        with pytest.raises(DistBackendError, match="rank 1 called a collective after it had"):
            dist.all_reduce(torch.ones(2), group=group)


@on_ranks(3, backends=["rankwise"], across_hosts=[3])
def test_calls_that_all_ranks_refuse_leave_the_group_usable():
    for refusal in REFUSALS:
        with pytest.raises(REFUSED):
            refusal(dist.group.WORLD)
        dist.all_reduce(total := torch.ones(2))
        assert total.tolist() == [3, 3]


@on_ranks(2, backends=["rankwise"], across_hosts=[2])
def test_ranks_that_refuse_different_numbers_of_calls_are_not_paired():
    for _ in range(1 + dist.get_rank()):
        with pytest.raises(ValueError, match="one tensor per rank"):
            dist.group.WORLD.allreduce([ONE, ONE], dist.AllreduceOptions())
    with pytest.raises(DistBackendError, match=r"had refused 1, but rank 1 .* had refused 2"):
        dist.all_reduce(torch.ones(2))


@on_ranks(2, backends=["rankwise"])
def test_a_coalesced_call_that_is_refused_half_way():
    def reduce(second):
        options = dist.AllreduceCoalescedOptions()
        dist.group.WORLD.allreduce_coalesced([torch.ones(2), second], options).wait()

    with pytest.raises(ValueError, match="no storage"):
        reduce(without_storage())
    reduce(total := torch.ones(2))
    assert total.tolist() == [2, 2]
    with pytest.raises(DistBackendError, match="rank 1 called a collective after it had refused"):
        if dist.get_rank() == 1:
            with pytest.raises(ValueError, match="no storage"):
                reduce(without_storage())
        dist.all_reduce(total) if dist.get_rank() else reduce(total)


class Unreadable:
    def __reduce__(self):
        return int, ("no number",)


@on_ranks(2, backends=["rankwise"])
def test_an_object_that_one_rank_cannot_unpickle_leaves_the_group_usable():
    with pytest.raises(ValueError) if dist.get_rank() else contextlib.nullcontext():
        dist.broadcast_object_list([Unreadable()], 0)
    dist.barrier()


def pass_on(tensor, group):
    """Sends from rank 0 to rank 1. The sender may have finished before a fault is found."""
    (dist.recv if dist.get_rank() else dist.send)(tensor, 1 - dist.get_rank(), group)
    dist.barrier(group)


@on_ranks(2, backends=["rankwise"], across_hosts=[2])
def test_refused_sends_of_two_ranks_do_not_cancel_out():
    with pytest.raises(REFUSED):
        dist.send(ONE, 1 - dist.get_rank(), tag=-1)
    with pytest.raises(DistBackendError, match="ranks disagree"):
        pass_on(torch.ones(2), None)


@on_ranks(2, backends=["rankwise"], across_hosts=[2])
def test_a_message_that_is_too_short_or_of_another_type_fails():
    for expected in (torch.ones(4), torch.ones(2, dtype=torch.int32)):
        with own_group() as group, pytest.raises(DistBackendError, match="ranks disagree"):
            pass_on(expected if dist.get_rank() else ONE, group)


@on_ranks(2, backends=["rankwise"], across_hosts=[2])
def test_a_refused_message_is_not_replaced_by_the_next():
    rank = dist.get_rank()
    own = dist.recv if rank else dist.send
    mistakes = [
        lambda group: own(ONE.to_sparse(), 1 - rank, group),
        lambda group: own(ONE, 1 - rank, group, tag=-1),
        lambda group: own("no tensor", 1 - rank, group),
        lambda group: (group.recv if rank else group.send)([ONE], 7, 0),
    ]
    for mistake, culprits in itertools.product(mistakes, ([0], [1], [0, 1])):
        with own_group() as group:
            if rank in culprits:
                with pytest.raises(REFUSED):
                    mistake(group)
            data = torch.full((3, 2), 5.0 - rank).T
            if len(culprits) == 2:
                pass_on(data, group)
                assert data.eq(5).all()
            else:
                with pytest.raises(DistBackendError, match="ranks disagree"):
                    pass_on(data, group)


@on_ranks(2, backends=["rankwise"])
def test_types_that_travel_as_others_are_told_apart():
    rank, e4m3, e5m2 = dist.get_rank(), torch.float8_e4m3fn, torch.float8_e5m2
    calls = [
        lambda data, group: dist.broadcast(data, 0, group),
        lambda data, group: dist.all_gather([data.clone(), data.clone()], data, group),
        lambda data, group: dist.gather(data, None if rank else [data, data.clone()], 0, group),
        lambda data, group: dist.scatter(data, None if rank else [data, data.clone()], 0, group),
        lambda data, group: dist.all_to_all_single(data.clone(), data, group=group),
        pass_on,
    ]
    pairs = [(e4m3, e5m2), (e5m2, torch.uint8), (torch.complex64, torch.complex128)]
    # Before 2.14, nothing shows that a pair of reals was a complex number.
    pairs += [(torch.float32, torch.complex64)] * HAS_PYTHON_BACKENDS
    for call, dtypes in itertools.product(calls, pairs):
        with own_group() as group:
            for dtype in dtypes:
                data = torch.full((32,), 60 + rank, dtype=torch.uint8)
                call(data.view(dtype), group)
                assert call not in (calls[0], pass_on) or data.eq(60).all()
            named = ".*float8_e4m3fn.*float8_e5m2" if dtypes == pairs[0] else ""
            with pytest.raises(DistBackendError, match=f"ranks disagree{named}"):
                call(data.view(dtypes[rank]), group)


@on_ranks(2, backends=["rankwise"])
def test_adasum_of_something_else_on_one_rank_fails_on_all():
    for wrong in (None, [ONE, "no tensor"]):
        with pytest.raises(ValueError, match="every rank must pass the same tensors"):
            rankwise.torch.adasum_(wrong if dist.get_rank() else [ONE, ONE])


REDUCTIONS = ["all_reduce", "all_reduce_coalesced", "reduce", "reduce_scatter"]
ROOTED = ["reduce", "broadcast", "gather", "scatter"]
KINDS = [*REDUCTIONS, *ROOTED[1:], "all_gather", "all_to_all"]
REDUCIBLE = [torch.float32, torch.int32, torch.bfloat16, torch.uint8]
MOVABLE = [*REDUCIBLE, torch.float8_e4m3fn, torch.float8_e5m2]


@dataclasses.dataclass(frozen=True)
class Call:
    kind: str
    length: int
    dtype: torch.dtype
    op: ReduceOp
    root: int
    tensors: int
    is_async: bool

    @classmethod
    def drawn(cls, choices, length):
        kind = choices.choice(KINDS)
        dtype = choices.choice(REDUCIBLE if kind in REDUCTIONS else MOVABLE)
        op, root = choices.choice([ReduceOp.SUM, ReduceOp.MAX]), choices.randrange(3)
        return cls(kind, length, dtype, op, root, choices.randint(1, 3), choices.random() < 0.3)

    def variants(self):
        """Valid calls that differ from this one in something that matters."""
        dtypes = REDUCIBLE if self.kind in REDUCTIONS else MOVABLE
        kinds = set(KINDS if self.dtype in REDUCIBLE else KINDS[4:]) - {self.kind, *KINDS[:2]}
        changes = {
            "length": [self.length + 1, 0],
            "dtype": [dtype for dtype in dtypes if dtype != self.dtype],
            "kind": sorted(kinds),
            "op": [ReduceOp.MIN] * (self.kind in REDUCTIONS),
            "root": [(self.root + 1) % 3] * (self.kind in ROOTED),
            "tensors": [self.tensors + 1] * (self.kind == "all_reduce_coalesced"),
        }
        return [
            [dataclasses.replace(self, **{field: value}) for value in values]
            for field, values in changes.items()
            if values
        ]

    def check(self, step, group):
        """Makes the call, with values that tell each step and rank from the others."""
        rank, root, op = dist.get_rank(), self.root, self.op
        own, everyones = 1 + step + rank, [1 + step + peer for peer in range(3)]
        total = {ReduceOp.SUM: sum, ReduceOp.MAX: max, ReduceOp.MIN: min}[op](everyones)

        def full(value):
            return torch.full((self.length,), value).to(self.dtype)

        one, each = full(own), [full(own) for _ in range(3)]
        several, roots = (
            [full(own) for _ in range(self.tensors)],
            each if rank == root else None,
        )
        arguments, outputs, expected = {
            "all_reduce": ((one, op), [one], [total]),
            "all_reduce_coalesced": ((several, op), several, [total] * self.tensors),
            "reduce": ((one, root, op), [one], [total if rank == root else own]),
            "reduce_scatter": ((one, each, op), [one], [total]),
            "broadcast": ((one, root), [one], [everyones[root]]),
            "gather": ((one, roots, root), each, everyones if rank == root else [own] * 3),
            "scatter": ((one, roots, root), [one], [everyones[root]]),
            "all_gather": ((each, one), each, everyones),
            "all_to_all": ((each, [one] * 3), each, everyones),
        }[self.kind]
        if work := getattr(dist, self.kind)(*arguments, group=group, async_op=self.is_async):
            work.wait()
        assert [it.tolist() for it in outputs] == [full(it).tolist() for it in expected]


@on_ranks(3, backends=["rankwise"])
def test_random_calls_with_one_rank_misbehaving_never_give_wrong_data():
    for seed in range(120):
        choices = random.Random(seed)
        fault = ["refused", "refused by all", "other", "other", "skipped", "extra"][seed % 6]
        # Nothing can tell a skipped call from an equal one after it, so all lengths differ.
        *calls, extra = (Call.drawn(choices, n) for n in choices.sample(range(1, 40), 5))
        culprit, place = choices.randrange(3), choices.randrange(len(calls))
        refusal = choices.choice(REFUSALS)
        variant = choices.choice(choices.choice(calls[place].variants()))
        if fault == "refused":
            calls.insert(place, calls[place])
        steps = list(enumerate(calls))
        if dist.get_rank() == culprit or fault == "refused by all":
            steps[place : place + 1] = {
                "refused": [(place, refusal)],
                "refused by all": [(place, refusal), steps[place]],
                "other": [(place, variant)],
                "skipped": [],
                "extra": [(9, extra), steps[place]],
            }[fault]

        with own_group() as group:
            try:
                for step, call in steps:
                    if isinstance(call, Call):
                        call.check(step, group)
                    else:
                        with pytest.raises(REFUSED):
                            call(group)
                dist.barrier(group)
            except DistBackendError as error:
                assert fault != "refused by all" and "ranks disagree" in str(error), seed
            else:
                assert fault == "refused by all", seed
