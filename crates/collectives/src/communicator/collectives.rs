//! The collectives in which every rank has an equal share.

use rankwise_schema::ReduceOp;

use super::{Communicator, adasum, check_buffer};
use crate::buffer::ViewMut;
use crate::call::{CallDescription, Operation};
use crate::rounds::Parts;
use crate::{Buffer, BufferMut, Result};

impl Communicator {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.collective(|turn| turn.begin(CallDescription::new(Operation::Barrier))?.barrier())
    }

    /// Replaces `data` on every rank with the reduction of all ranks' `data`.
    ///
    /// [`ReduceOp::Adasum`] treats the buffer as one tensor, here and in the other reductions; see
    /// [`adasum`](Self::adasum) for several.
    pub fn all_reduce(&self, data: &mut (impl BufferMut + ?Sized), op: ReduceOp) -> Result<()> {
        self.reduce_view(ViewMut::of(data), op, None)
    }

    /// Replaces the root's `data` with the reduction of all ranks' `data`. The others' is unchanged.
    pub fn reduce(
        &self,
        data: &mut (impl BufferMut + ?Sized),
        op: ReduceOp,
        root: usize,
    ) -> Result<()> {
        self.reduce_view(ViewMut::of(data), op, Some(root))
    }

    #[inline]
    fn reduce_view(&self, mut data: ViewMut<'_>, op: ReduceOp, root: Option<usize>) -> Result<()> {
        self.collective(|turn| {
            let reduction = self.reduction(data.dtype, op)?;
            let engine = turn.begin(self.reduce_call(root)?.on(data.dtype, data.len()).op(op))?;
            match (op, root) {
                (ReduceOp::Adasum, Some(root)) if root != self.rank() => {
                    adasum::of_copy(engine, reduction.dtype, &data, 0, &mut [])
                }
                (ReduceOp::Adasum, _) => engine.adasum(reduction.dtype, &mut [&mut data], None),
                (_, Some(root)) => engine.reduce(&mut data, reduction, root),
                (_, None) => engine.all_reduce(&mut data, reduction),
            }
        })
    }

    /// A reduction for one root, or else for all ranks.
    #[inline]
    pub(super) fn reduce_call(&self, root: Option<usize>) -> Result<CallDescription> {
        let Some(root) = root else { return Ok(CallDescription::new(Operation::AllReduce)) };
        self.check_rank("root", root)?;
        Ok(CallDescription::new(Operation::Reduce).root(root))
    }

    /// Replaces `data` on every rank with the root's.
    pub fn broadcast(&self, data: &mut (impl BufferMut + ?Sized), root: usize) -> Result<()> {
        let mut data = ViewMut::of(data);
        self.collective(|turn| {
            self.check_rank("root", root)?;
            let call =
                CallDescription::new(Operation::Broadcast).on(data.dtype, data.len()).root(root);
            turn.begin(call)?.broadcast(&mut data, root)
        })
    }

    /// Fills `output` on every rank with all ranks' `input`, in rank order.
    pub fn all_gather(
        &self,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl BufferMut + ?Sized),
    ) -> Result<()> {
        self.all_gather_views(Some(input.view()), ViewMut::of(output), None)
    }

    /// [`all_gather`](Self::all_gather) where each rank's input is already in its place in `data`.
    pub fn all_gather_in_place(&self, data: &mut (impl BufferMut + ?Sized)) -> Result<()> {
        self.all_gather_views(None, ViewMut::of(data), None)
    }

    /// Fills the root's `output` with all ranks' `input`, in rank order. On the others `output` is
    /// ignored, and may be empty.
    pub fn gather(
        &self,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl BufferMut + ?Sized),
        root: usize,
    ) -> Result<()> {
        self.gather_views(input.view(), ViewMut::of(output), None, root)
    }

    /// Cuts the root's `input` into equal parts and fills each rank's `output` with its own. On the
    /// others `input` is ignored, and may be empty.
    pub fn scatter(
        &self,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl BufferMut + ?Sized),
        root: usize,
    ) -> Result<()> {
        self.scatter_views(input.view(), ViewMut::of(output), None, root)
    }

    /// Reduces all ranks' `input`, cuts the result into equal parts, and fills each rank's `output`
    /// with its own.
    pub fn reduce_scatter(
        &self,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl BufferMut + ?Sized),
        op: ReduceOp,
    ) -> Result<()> {
        self.reduce_scatter_views(input.view(), ViewMut::of(output), None, op)
    }

    /// Cuts `input` and `output` into equal parts. Part `j` of rank `i`'s input becomes part `i` of
    /// rank `j`'s output.
    pub fn all_to_all(
        &self,
        input: &(impl Buffer + ?Sized),
        output: &mut (impl BufferMut + ?Sized),
    ) -> Result<()> {
        let (input, mut output) = (input.view(), ViewMut::of(output));
        self.collective(|turn| {
            let (dtype, bytes) = (input.dtype, input.bytes.len());
            check_buffer("output", (output.dtype, output.len()), (dtype, bytes))?;
            let parts = Parts::equal(dtype, bytes, self.size())?;
            let engine = turn.begin(CallDescription::new(Operation::AllToAll).on(dtype, bytes))?;
            engine.all_to_all(input.bytes, &parts, &mut output, &parts)
        })
    }
}
