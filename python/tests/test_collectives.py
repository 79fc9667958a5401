"""Every collective, on every kind of tensor, beside Gloo's result."""

import itertools

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from jobs import on_ranks
from pytorch_versions import (
    all_gather_single,
    premul_sum,
    reduce_scatter_single,
)
from torch.distributed import ReduceOp

ON_RANKWISE = on_ranks(1, 2, 3, backends=["rankwise"], across_hosts=[3])
REAL = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
WHOLE = (torch.int8, torch.uint8, torch.int32, torch.int64)


def values(shape, dtype=torch.float32, salt=0):
    """Small whole numbers, different on each rank, which every order of summing adds exactly."""
    generator = torch.Generator().manual_seed(1000 * salt + dist.get_rank())
    real, imaginary = torch.randint(0, 5, (2, *shape), generator=generator)
    if dtype == torch.bool:
        return real > 1
    return (real + 1j * imaginary if dtype.is_complex else real).to(dtype)


def transposed(tensor):
    return tensor.mT.contiguous().mT


def strided(tensor):
    return tensor.repeat_interleave(2, dim=-1)[..., ::2]


def offset(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def with_grad(tensor):
    return transposed(tensor).requires_grad_()


def for_inference(tensor):
    with torch.inference_mode():
        return transposed(tensor).clone()


class Case:
    """Makes one collective's tensors. Each method runs it and returns what it may have written."""

    def __init__(self, group, dtype, shape, layout=torch.clone, async_op=False, op=ReduceOp.SUM):
        self.group, self.dtype, self.shape, self.layout = group, dtype, shape, layout
        self.async_op, self.op = async_op, op
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self.root = self.size - 1
        self.salts = itertools.count()

    def new(self, times=1):
        shape = (self.shape[0] * times, *self.shape[1:])
        return self.layout(values(shape, self.dtype, next(self.salts)))

    def each(self, times=None):
        return [self.new(count) for count in times or [1] * self.size]

    def call(self, function, *arguments, **keywords):
        work = function(*arguments, **keywords, group=self.group, async_op=self.async_op)
        if self.async_op:
            work.wait()

    def all_reduce(self):
        self.call(dist.all_reduce, data := self.new(), self.op)
        return [data]

    def all_reduce_coalesced(self):
        self.call(dist.all_reduce_coalesced, data := self.each([1, 2, 1]), self.op)
        return data

    def reduce(self):
        self.call(dist.reduce, data := self.new(), group_dst=self.root, op=self.op)
        # Gloo leaves rubbish on the other ranks.
        return [data] if self.rank == self.root else []

    def reduce_scatter(self):
        own, parts = self.new(), self.each()
        if self.group is None:
            self.call(dist.reduce_scatter, own, parts, self.op)
        else:
            own = self.own_part_of_reduction(torch.cat(parts))
        return [own, *parts]

    def reduce_scatter_single(self):
        own, whole = self.new(), self.new(self.size)
        if self.group is None:
            self.call(reduce_scatter_single, own, whole, self.op)
        else:
            own = self.own_part_of_reduction(whole.clone())
        return [own, whole]

    def own_part_of_reduction(self, whole):
        """Older Gloo cannot scatter a list, and scatters a sum whatever the operator is."""
        self.call(dist.all_reduce, whole, self.op)
        return whole.tensor_split(self.size)[self.rank]

    def broadcast(self):
        self.call(dist.broadcast, data := self.new(), group_src=self.root)
        return [data]

    def all_gather(self):
        self.call(dist.all_gather, parts := self.each(), own := self.new())
        return [own, *parts]

    def all_gather_single(self):
        self.call(all_gather_single, whole := self.new(self.size), own := self.new())
        return [own, whole]

    def all_gather_coalesced(self):
        outputs = [self.each([1, 2]) for _ in range(self.size)]
        self.call(dist.all_gather_coalesced, outputs, self.each([1, 2]))
        return list(itertools.chain(*outputs))

    def gather(self):
        own, parts = self.new(), self.each() if self.rank == self.root else []
        self.call(dist.gather, own, parts, group_dst=self.root)
        return [own, *parts]

    def gather_single(self):
        own, whole = self.new(), self.new(self.size)
        if self.group is None:
            self.call(dist.gather_single, own, whole, group_dst=self.root)
        else:  # Gloo has only the list form.
            parts = list(whole.tensor_split(self.size)) if self.rank == self.root else []
            self.call(dist.gather, own, parts, group_dst=self.root)
        return [own, whole]

    def scatter(self):
        own, parts = self.new(), self.each() if self.rank == self.root else []
        self.call(dist.scatter, own, parts, group_src=self.root)
        return [own, *parts]

    def all_to_all(self):
        outputs, inputs = self.each(), self.each()
        if self.group is None:
            self.call(dist.all_to_all, outputs, inputs)
        else:  # Older Gloo lacks the list form.
            self.call(dist.all_to_all_single, whole := torch.cat(outputs), torch.cat(inputs))
            outputs = list(whole.tensor_split(self.size))
        return outputs + inputs

    def all_to_all_single(self):
        output, input = self.each([self.size, self.size])
        self.call(dist.all_to_all_single, output, input)
        return [output, input]

    def all_to_all_uneven(self):
        sent = [(self.rank + 2 * peer) % 3 for peer in range(self.size)]
        received = [(peer + 2 * self.rank) % 3 for peer in range(self.size)]
        output, input = self.each([sum(received), sum(sent)])
        rows = ([count * self.shape[0] for count in counts] for counts in (received, sent))
        self.call(dist.all_to_all_single, output, input, *rows)
        return [output, input]


REDUCTIONS = [
    Case.all_reduce,
    Case.all_reduce_coalesced,
    Case.reduce,
    Case.reduce_scatter,
    Case.reduce_scatter_single,
]
COPIES = [
    Case.broadcast,
    Case.all_gather,
    Case.all_gather_single,
    Case.all_gather_coalesced,
    Case.gather,
    *[Case.gather_single] * hasattr(dist, "gather_single"),
    Case.scatter,
    Case.all_to_all,
    Case.all_to_all_single,
    Case.all_to_all_uneven,
]


def assert_equal(ours, theirs, label=None):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, msg=lambda text: f"{label}: {text}")


@ON_RANKWISE
def test_every_layout_gives_gloos_result():
    gloo = dist.new_group(backend="gloo")
    layouts = (torch.clone, transposed, strided, offset, with_grad, for_inference)
    for collective, shape in itertools.product(REDUCTIONS + COPIES, [(1, 1), (5, 3), (700, 301)]):
        expected = collective(Case(gloo, torch.float32, shape))
        for layout, async_op in itertools.product(layouts, (False, True)):
            if shape[0] < 100 or (layout in layouts[:2] and not async_op):
                found = collective(Case(None, torch.float32, shape, layout, async_op))
                assert_equal(found, expected, (collective, shape, layout, async_op))


@ON_RANKWISE
def test_every_type_gives_gloos_result():
    gloo = dist.new_group(backend="gloo")
    for collective in REDUCTIONS + COPIES:
        # Gloo lacks many types, but these values are the same in all of them.
        real = collective(Case(gloo, torch.float32, (5, 3)))
        movable = (torch.int16, torch.uint32, torch.float8_e4m3fn) if collective in COPIES else ()
        for dtype in REAL + WHOLE + movable:
            found = collective(Case(None, dtype, (5, 3), transposed))
            assert_equal([tensor.float() for tensor in found], real, (collective, dtype))


@ON_RANKWISE
def test_complex_and_bool_tensors(ranks):
    for dtype in (torch.complex64, torch.complex128, torch.bool):
        own = values((ranks, 4), dtype)
        everyones = torch.empty(ranks * ranks, 4, dtype=dtype)
        all_gather_single(everyones, own, group=dist.new_group(backend="gloo"))
        total = everyones.view(ranks, ranks, 4).sum(0).to(dtype)

        all_gather_single(gathered := transposed(torch.empty_like(everyones)), own)
        assert_equal(gathered, everyones)
        reduce_scatter_single(part := strided(own[0]), own)
        assert_equal(part, total[dist.get_rank()])
        dist.all_reduce(own)
        assert_equal(own, total)
        assert dtype != torch.bool or own.view(torch.uint8).max() == 1


@ON_RANKWISE
def test_every_operator_gives_gloos_result():
    gloo = dist.new_group(backend="gloo")
    arithmetic = (ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX)
    bitwise = (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)
    for collective, (op, dtype) in itertools.product(
        REDUCTIONS,
        [*((op, torch.float32) for op in arithmetic), *((op, torch.int64) for op in bitwise)],
    ):
        expected = collective(Case(gloo, dtype, (5, 3), op=op))
        assert_equal(collective(Case(None, dtype, (5, 3), op=op)), expected, (collective, op))


@ON_RANKWISE
def test_average_and_premultiplied_sum(ranks):
    for collective in REDUCTIONS:
        total = collective(Case(None, torch.float64, (5, 3)))[:1]
        for op, factor in ((ReduceOp.AVG, 1 / ranks), (premul_sum(0.25), 0.25)):
            found = collective(Case(None, torch.float64, (5, 3), op=op))[:1]
            torch.testing.assert_close(found, [tensor * factor for tensor in total])


@ON_RANKWISE
def test_an_average_whose_sum_does_not_fit_its_type(ranks):
    for dtype in (torch.float16, torch.int8, torch.uint8, torch.int32):
        limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
        extremes = torch.tensor([limits.min, limits.max], dtype=dtype)
        dist.all_reduce(everywhere := extremes.clone(), ReduceOp.AVG)
        dist.reduce(on_root := extremes.clone(), 0, ReduceOp.AVG)
        dist.reduce_scatter(part := torch.zeros_like(extremes), [extremes] * ranks, ReduceOp.AVG)
        assert_equal([everywhere, on_root, part], [extremes] * 3, dtype)


@ON_RANKWISE
def test_empty_and_scalar_tensors(ranks):
    for collective, shape in itertools.product(REDUCTIONS + COPIES, [(0, 3), (3, 0)]):
        assert all(tensor.numel() == 0 for tensor in collective(Case(None, torch.float32, shape)))
    dist.all_reduce(scalar := torch.tensor(2.0))
    assert scalar == 2 * ranks


@ON_RANKWISE
def test_reduce_leaves_other_ranks_tensors_alone():
    for shape, layout, op in itertools.product(
        [(5, 3), (700, 301)], (torch.clone, strided), (ReduceOp.SUM, premul_sum(2.0))
    ):
        data = layout(values(shape))
        dist.reduce(data, 0, op)
        if dist.get_rank() != 0:
            assert_equal(data, values(shape))


@ON_RANKWISE
def test_uneven_lists(ranks):
    rank = dist.get_rank()
    parts = [torch.empty(peer, 2) for peer in range(ranks)]
    dist.all_gather(parts, torch.full((rank, 2), float(rank)))
    assert_equal(parts, [torch.full((peer, 2), float(peer)) for peer in range(ranks)])

    dist.reduce_scatter(own := torch.empty(rank, 2), parts)
    assert_equal(own, parts[rank] * ranks)

    received = [torch.empty(peer + 2 * rank) for peer in range(ranks)]
    dist.all_to_all(received, [torch.full((rank + 2 * to,), rank + to / 8) for to in range(ranks)])
    assert_equal(received, [torch.full((by + 2 * rank,), by + rank / 8) for by in range(ranks)])


@ON_RANKWISE
def test_input_may_be_part_of_the_output(ranks):
    gloo, rank = dist.new_group(backend="gloo"), dist.get_rank()
    for length, place in itertools.product((3, 200_000), (rank, 0)):
        original = values((ranks, length))
        for function, pick in (
            (all_gather_single, lambda whole: (whole, whole[place : place + 1])),  # noqa: B023
            (reduce_scatter_single, lambda whole: (whole[place : place + 1], whole)),  # noqa: B023
            (dist.all_to_all_single, lambda whole: (whole, whole)),
        ):
            expected, separate = (tensor.clone() for tensor in pick(original))
            function(expected, separate, group=gloo)
            output, input = pick(original.clone())
            function(output, input)
            assert_equal(output, expected, function)


@ON_RANKWISE
def test_sparse_sum_is_gloos():
    gloo = dist.new_group(backend="gloo")
    rows = values((6, 3)) * (torch.arange(6) < 2 * dist.get_rank())[:, None]
    for sparse_dims in (1, 2):
        ours, theirs = rows.to_sparse(sparse_dims), rows.to_sparse(sparse_dims)
        dist.all_reduce(ours)
        dist.all_reduce(theirs, group=gloo)
        assert ours.is_sparse
        assert_equal(ours.to_dense(), theirs.to_dense())


@ON_RANKWISE
def test_functional_collectives_give_gloos_result(ranks):
    gather, scatter, gather_each, scatter_each = (
        getattr(functional, name, None) or getattr(functional, older_name)
        for name, older_name in [
            ("all_gather_single", "all_gather_tensor"),
            ("reduce_scatter_single", "reduce_scatter_tensor"),
            ("all_gather_single_coalesced", "all_gather_into_tensor_coalesced"),
            ("reduce_scatter_single_coalesced", "reduce_scatter_tensor_coalesced"),
        ]
    )

    def results(group):
        one, other = values((ranks * 2, 3)), values((ranks, 5), salt=1)
        pending = [
            functional.all_reduce(one, "max", group),
            functional.broadcast(one, 0, group),
            gather(one, 0, group),
            scatter(one, "sum", 0, group),
            functional.all_to_all_single(one, None, None, group),
            *functional.all_reduce_coalesced([one, other], "sum", group),
            *gather_each([one, other], group),
            *scatter_each([one, other], "sum", [0, 0], group),
        ]
        return [tensor + 0 for tensor in pending]

    assert_equal(results(dist.group.WORLD), results(dist.new_group(backend="gloo")))


@ON_RANKWISE
def test_object_collectives(ranks):
    rank = dist.get_rank()
    everyones = [{"rank": peer, "text": "é" * 1000 * peer} for peer in range(ranks)]
    dist.all_gather_object(gathered := [None] * ranks, everyones[rank])
    assert gathered == everyones
    dist.gather_object(everyones[rank], gathered := [None] * ranks if rank == 0 else None)
    assert gathered == (everyones if rank == 0 else None)
    dist.broadcast_object_list(told := [everyones[rank], rank], src=ranks - 1)
    assert told == [everyones[-1], ranks - 1]
    dist.scatter_object_list(own := [None], everyones if rank == 0 else None)
    assert own == [everyones[rank]]


@on_ranks(2, 3, backends=["rankwise"], across_hosts=[3])
def test_messages_around_a_ring(ranks):
    rank = dist.get_rank()
    after, before = (rank + 1) % ranks, (rank - 1) % ranks
    for shape, layout in itertools.product([(0, 2), (5, 3), (1000, 1001)], (torch.clone, strided)):
        first, second = (layout(torch.zeros(shape)) for _ in range(2))
        operations = [
            dist.P2POp(dist.isend, layout(torch.full(shape, rank + 0.25)), after, tag=1),
            dist.P2POp(dist.isend, layout(torch.full(shape, rank + 0.5)), after, tag=2),
            dist.P2POp(dist.irecv, second, before, tag=2),
            dist.P2POp(dist.irecv, first, before, tag=1),
        ]
        for work in dist.batch_isend_irecv(operations):
            work.wait()
        assert_equal([first, second], [torch.full(shape, before + part) for part in (0.25, 0.5)])

    if rank == 0:
        dist.send_object_list(["hello"], 1)
    elif rank == 1:
        dist.recv_object_list(told := [None], 0)
        assert told == ["hello"]


@on_ranks(2, 3, backends=["rankwise"], across_hosts=[2])
def test_receiving_from_any_source(ranks):
    if dist.get_rank() == 0:
        inboxes = [torch.zeros(2, 500_000).T for _ in range(2 * (ranks - 1))]
        early = dist.irecv(inboxes[0], tag=5)
        senders = [dist.recv(inbox, tag=5) for inbox in inboxes[1:]]
        early.wait()
        senders.insert(0, early._source_rank())
        assert sorted(senders) == sorted(2 * list(range(1, ranks)))
        assert [inbox.unique().item() for inbox in inboxes] == senders
    else:
        for _ in range(2):
            dist.send(torch.full((500_000, 2), float(dist.get_rank())), 0, tag=5)


@on_ranks(2, backends=["rankwise"], across_hosts=[2])
def test_wrong_arguments_are_refused_and_the_group_goes_on():
    one, whole = torch.ones(2), torch.ones(2, dtype=torch.int64)
    for message, call in {
        "band is not defined for float32": lambda: dist.all_reduce(one, ReduceOp.BAND),
        "avg is not defined for bool": lambda: dist.all_reduce(one.bool(), ReduceOp.AVG),
        "PREMUL_SUM is not defined": lambda: dist.all_reduce(whole, premul_sum(2.0)),
        "SUM is not defined for torch.float8": lambda: dist.all_reduce(one.to(torch.float8_e5m2)),
        "can only be summed": lambda: dist.all_reduce(one.to_sparse(), ReduceOp.MAX),
        "must have 2 for each of 2": lambda: all_gather_single(torch.ones(3), one),
        "is torch.int64, but must be": lambda: all_gather_single(whole.repeat(2), one),
        "has 3 tensors for 2 ranks": lambda: dist.all_gather([one] * 3, one),
        "cannot split 3 rows": lambda: dist.all_to_all_single(torch.ones(3), torch.ones(3)),
        "cannot split 2 rows": lambda: dist.all_to_all_single(one, one, [3, -1], [1, 1]),
        "root 7 is not among": lambda: dist.broadcast(one, 7),
        "peer 7 is not among": lambda: dist.isend(one, 7),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    dist.all_reduce(one)
    assert one.tolist() == [2, 2]
