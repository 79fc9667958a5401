//! The collectives with a count per rank, and the bodies that they share with their equal forms.

use rankwise_schema::{DType, ReduceOp};

use super::{Communicator, adasum, check_buffer};
use crate::buffer::{View, ViewMut};
use crate::call::{CallDescription, Operation};
use crate::rounds::Parts;
use crate::{Buffer, BufferMut, Result};

impl Communicator {
    /// [`all_gather`](Self::all_gather) where rank `i` gives `counts[i]` elements.
    pub fn all_gather_v(
        &self,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl BufferMut + ?Sized),
        counts: &[usize],
    ) -> Result<()> {
        self.all_gather_views(Some(input.view()), ViewMut::of(output), Some(counts))
    }

    /// [`gather`](Self::gather) where rank `i` gives `counts[i]` elements. Every rank passes `counts`.
    pub fn gather_v(
        &self,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl BufferMut + ?Sized),
        counts: &[usize],
        root: usize,
    ) -> Result<()> {
        self.gather_views(input.view(), ViewMut::of(output), Some(counts), root)
    }

    /// [`scatter`](Self::scatter) where rank `i` gets `counts[i]` elements. Every rank passes `counts`.
    pub fn scatter_v(
        &self,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl BufferMut + ?Sized),
        counts: &[usize],
        root: usize,
    ) -> Result<()> {
        self.scatter_views(input.view(), ViewMut::of(output), Some(counts), root)
    }

    /// [`reduce_scatter`](Self::reduce_scatter) where rank `i` gets `counts[i]` elements.
    pub fn reduce_scatter_v(
        &self,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl BufferMut + ?Sized),
        counts: &[usize],
        op: ReduceOp,
    ) -> Result<()> {
        self.reduce_scatter_views(input.view(), ViewMut::of(output), Some(counts), op)
    }

    /// [`all_to_all`](Self::all_to_all) where this rank sends `input_counts[j]` elements to rank `j`
    /// and receives `output_counts[j]` from it.
    pub fn all_to_all_v(
        &self,
        input: &(impl Buffer + ?Sized),
        input_counts: &[usize],
        output: &mut (impl BufferMut + ?Sized),
        output_counts: &[usize],
    ) -> Result<()> {
        let (input, mut output) = (input.view(), ViewMut::of(output));
        self.collective(|turn| {
            let (sent, received) = self.uneven_pair(input, input_counts, &output, output_counts)?;
            let engine =
                turn.begin(CallDescription::new(Operation::AllToAllV).on(input.dtype, 0))?;
            engine.all_to_all(input.bytes, &sent, &mut output, &received)
        })
    }

    /// The parts that an uneven all-to-all sends and receives.
    pub(super) fn uneven_pair(
        &self,
        input: View<'_>,
        input_counts: &[usize],
        output: &ViewMut<'_>,
        output_counts: &[usize],
    ) -> Result<(Parts, Parts)> {
        let (dtype, ranks) = (input.dtype, self.size());
        let sent = Parts::of_counts(dtype, input_counts, ranks)?;
        let received = Parts::of_counts(dtype, output_counts, ranks)?;
        check_buffer("input", (dtype, input.bytes.len()), (dtype, sent.total(ranks)))?;
        check_buffer("output", (output.dtype, output.len()), (dtype, received.total(ranks)))?;
        Ok((sent, received))
    }

    pub(super) fn all_gather_views(
        &self,
        input: Option<View<'_>>,
        mut output: ViewMut<'_>,
        counts: Option<&[usize]>,
    ) -> Result<()> {
        self.collective(|turn| {
            let own = match input {
                Some(input) => (input.dtype, input.bytes.len()),
                None => {
                    (output.dtype, Parts::equal(output.dtype, output.len(), self.size())?.longest())
                }
            };
            let (parts, call) = self.share(Operation::AllGather, "input", own, counts)?;
            check_buffer(
                "output",
                (output.dtype, output.len()),
                (own.0, parts.total(self.size())),
            )?;
            turn.begin(call)?.all_gather(input.map(|input| input.bytes), &mut output, &parts)
        })
    }

    pub(super) fn gather_views(
        &self,
        input: View<'_>,
        mut output: ViewMut<'_>,
        counts: Option<&[usize]>,
        root: usize,
    ) -> Result<()> {
        self.collective(|turn| {
            self.check_rank("root", root)?;
            let own = (input.dtype, input.bytes.len());
            let (parts, call) = self.share(Operation::Gather, "input", own, counts)?;
            let mut whole: &mut [u8] = &mut [];
            if self.rank() == root {
                let needed = (input.dtype, parts.total(self.size()));
                check_buffer("output", (output.dtype, output.len()), needed)?;
                whole = &mut output;
            }
            turn.begin(call.root(root))?.gather(input.bytes, whole, &parts, root)
        })
    }

    pub(super) fn scatter_views(
        &self,
        input: View<'_>,
        mut output: ViewMut<'_>,
        counts: Option<&[usize]>,
        root: usize,
    ) -> Result<()> {
        self.collective(|turn| {
            self.check_rank("root", root)?;
            let own = (output.dtype, output.len());
            let (parts, call) = self.share(Operation::Scatter, "output", own, counts)?;
            let mut whole: &[u8] = &[];
            if self.rank() == root {
                let needed = (output.dtype, parts.total(self.size()));
                check_buffer("input", (input.dtype, input.bytes.len()), needed)?;
                whole = input.bytes;
            }
            turn.begin(call.root(root))?.scatter(whole, &mut output, &parts, root)
        })
    }

    pub(super) fn reduce_scatter_views(
        &self,
        input: View<'_>,
        mut output: ViewMut<'_>,
        counts: Option<&[usize]>,
        op: ReduceOp,
    ) -> Result<()> {
        self.collective(|turn| {
            let own = (output.dtype, output.len());
            let reduction = self.reduction(output.dtype, op)?;
            let (parts, call) = self.share(Operation::ReduceScatter, "output", own, counts)?;
            let needed = (output.dtype, parts.total(self.size()));
            check_buffer("input", (input.dtype, input.bytes.len()), needed)?;
            let engine = turn.begin(call.op(op))?;
            if op == ReduceOp::Adasum {
                let start = parts.range(self.rank()).start;
                return adasum::of_copy(engine, reduction.dtype, input.bytes, start, &mut output);
            }
            engine.reduce_scatter(input.bytes, &mut output, &parts, reduction)
        })
    }

    /// The parts of a call in which this rank's is the buffer `name`: as `counts` say, or else all
    /// like this one.
    #[inline(always)]
    fn share(
        &self,
        operation: Operation,
        name: &str,
        (dtype, own_bytes): (DType, usize),
        counts: Option<&[usize]>,
    ) -> Result<(Parts, CallDescription)> {
        let call = CallDescription::new(operation);
        let Some(counts) = counts else {
            return Ok((Parts::Equal(own_bytes), call.on(dtype, own_bytes)));
        };
        let parts = Parts::of_counts(dtype, counts, self.size())?;
        check_buffer(name, (dtype, own_bytes), (dtype, parts.range(self.rank()).len()))?;
        let call = call.on(dtype, parts.total(self.size())).layout(counts.iter().copied());
        Ok((parts, call))
    }
}
