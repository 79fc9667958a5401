//! The engine that is the MPI library's own collectives, with as little as possible around them.

use std::sync::Arc;

use rankwise_kernels::Simd;
use rankwise_schema::{DType, ReduceOp};

use super::comm::{Comm, Operator};
use super::library::Family;
use super::link::DirectLink;
use super::network::STEP_BYTES;
use crate::algorithms::{partial, reduce};
use crate::call::CallDescription;
use crate::engine::{Engine, Link};
use crate::mixed::Layout;
use crate::rounds::{Inbox, Parts, Reduction, Rounds, Route};
use crate::staging::{Staging, piece_limit};
use crate::{Error, Options, Result, Token};

pub(super) struct Native {
    link: Arc<DirectLink>,
    layout: Layout,
    options: Options,
    staging: Staging,
}

impl Native {
    pub(super) fn new(comm: Comm, layout: Layout, options: &Options) -> Self {
        let (link, options) = (Arc::new(DirectLink::new(comm)), options.clone());
        Self { link, layout, options, staging: Staging::default() }
    }

    /// Makes the group fail if the library did.
    #[inline]
    fn run<T>(&self, calls: impl FnOnce(&Comm) -> Result<T>) -> Result<T> {
        calls(&self.link.comm).map_err(|error| self.link.abort(error))
    }

    /// The library's operator, where it gives our result. An average is a sum that we then divide.
    #[inline]
    fn operator(&self, Reduction { dtype, op }: Reduction) -> Option<Operator> {
        let op = match op {
            ReduceOp::Avg if dtype.is_float() => ReduceOp::Sum,
            // MPI does not say what NaN does, and MPICH 4.0 compares unsigned integers as signed.
            ReduceOp::Min | ReduceOp::Max
                if !matches!(dtype, DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64) =>
            {
                return None;
            }
            // Open MPI's vector code saturates narrow integers, where ours wrap.
            ReduceOp::Sum | ReduceOp::Prod if dtype.size() < 4 => return None,
            op => op,
        };
        let (handle, op) = self.link.comm.library().handles(dtype, op)?;
        Some(Operator { dtype: handle, op, element_bytes: dtype.size() })
    }

    /// Whether one call to the library can take all parts. If not, they travel as messages.
    #[inline]
    fn fits(&self, parts: &Parts) -> bool {
        parts.total(self.size()) <= self.link.comm.limit
    }

    /// An uneven all-to-all, in which a rank knows only the parts that it sends or receives. Both
    /// ends of a long part send it as a message, and so the short ones fit one call on every rank.
    fn all_to_all_uneven(
        &self,
        input: &[u8],
        sent: &Parts,
        output: &mut [u8],
        received: &Parts,
    ) -> Result<()> {
        let size = self.size();
        let is_long = |part: &[u8]| part.len() > self.link.comm.limit / size;
        let (mut sends, mut receives) = (sent.cut(input, size), received.cut_mut(output, size));
        if !sends.iter().copied().chain(receives.iter().map(|part| &**part)).any(is_long) {
            return self.run(|comm| comm.all_to_all(input, sent, output, received));
        }
        let short_sends: Vec<_> = (sends.iter_mut())
            .map(|part| if is_long(part) { &[] } else { std::mem::take(part) })
            .collect();
        let short_receives: Vec<_> = (receives.iter_mut())
            .map(|part| if is_long(part) { &mut [] } else { std::mem::take(part) })
            .collect();
        let sent = Parts::of_lengths(short_sends.iter().map(|part| part.len()));
        let received = Parts::of_lengths(short_receives.iter().map(|part| part.len()));
        let mut packed = vec![0; received.total(size)];
        self.run(|comm| comm.all_to_all(&short_sends.concat(), &sent, &mut packed, &received))?;
        for (part, arrived) in short_receives.into_iter().zip(received.cut(&packed, size)) {
            part.copy_from_slice(arrived);
        }
        self.link.exchange(&sends, &mut receives)
    }
}

impl Rounds for Native {
    #[inline]
    fn rank(&self) -> usize {
        self.link.comm.rank
    }

    #[inline]
    fn size(&self) -> usize {
        self.link.comm.size
    }

    fn simd(&self) -> Simd {
        self.options.simd
    }

    fn piece_limit(&self, _: Route) -> usize {
        piece_limit(&self.options, STEP_BYTES, self.size())
    }

    fn stage(&mut self, route: Route, piece_bytes: usize) -> (Inbox<'_>, &mut [u8]) {
        self.staging.stage(route, piece_bytes, self.size())
    }

    fn swap(&mut self) -> Result<()> {
        let comm = &self.link.comm;
        let (route, outbox, inbox) = self.staging.swap(comm.size);
        let pieces = Parts::Equal(inbox.len() / comm.size);
        let outcome = match route {
            Route::ToEach => comm.all_to_all(outbox, &pieces, inbox, &pieces),
            Route::ToAll => comm.all_gather(Some(outbox), inbox, &pieces),
        };
        self.run(|_| outcome)
    }

    fn inbox(&self) -> Inbox<'_> {
        self.staging.inbox()
    }

    fn fail(&self, error: Error) -> Error {
        self.link.abort(error)
    }
}

impl Engine for Native {
    fn hosts(&self) -> Vec<usize> {
        self.layout.hosts()
    }

    fn description(&self) -> String {
        self.link.comm.name().to_owned()
    }

    fn link(&self) -> Arc<dyn Link> {
        self.link.clone()
    }

    fn split(
        &mut self,
        members: Option<&[usize]>,
        _: Token,
        options: &Options,
    ) -> Result<Option<Box<dyn Engine>>> {
        let Some((comm, members)) = self.run(|comm| comm.split(members))?.zip(members) else {
            return Ok(None);
        };
        Ok(Some(Box::new(Self::new(comm, self.layout.of_subgroup(members), options))))
    }

    #[inline]
    fn begin(&mut self, _: &CallDescription) -> Result<()> {
        self.link.check()
    }

    fn barrier(&mut self) -> Result<()> {
        self.run(Comm::barrier)
    }

    fn all_reduce(&mut self, data: &mut [u8], reduction: Reduction) -> Result<()> {
        let Some(operator) = self.operator(reduction) else {
            return reduce::all_reduce(self, data, reduction);
        };
        self.run(|comm| {
            data.chunks_mut(comm.limit).try_for_each(|chunk| comm.all_reduce(chunk, operator))
        })?;
        partial::divide_if_average(reduction, self.size(), data);
        Ok(())
    }

    fn reduce(&mut self, data: &mut [u8], reduction: Reduction, root: usize) -> Result<()> {
        let Some(operator) = self.operator(reduction) else {
            return reduce::reduce(self, data, reduction, root);
        };
        let is_root = self.rank() == root;
        self.run(|comm| {
            // MPICH 4.0 crashes when a root other than rank 0 reduces in place.
            let needs_copy = is_root && root != 0 && comm.library().family == Family::Mpich;
            data.chunks_mut(comm.limit).try_for_each(|chunk| {
                let copy = needs_copy.then(|| chunk.to_vec());
                comm.reduce(chunk, copy.as_deref(), operator, root)
            })
        })?;
        if is_root {
            partial::divide_if_average(reduction, self.size(), data);
        }
        Ok(())
    }

    fn broadcast(&mut self, data: &mut [u8], root: usize) -> Result<()> {
        self.run(|comm| {
            data.chunks_mut(comm.limit).try_for_each(|chunk| comm.broadcast(chunk, root))
        })
    }

    fn all_gather(&mut self, input: Option<&[u8]>, output: &mut [u8], parts: &Parts) -> Result<()> {
        if self.fits(parts) {
            return self.run(|comm| comm.all_gather(input, output, parts));
        }
        if let Some(input) = input {
            output[parts.range(self.rank())].copy_from_slice(input);
        }
        let mut receives = parts.cut_mut(output, self.size());
        let mut sends = vec![&*std::mem::take(&mut receives[self.rank()]); self.size()];
        sends[self.rank()] = &[];
        self.link.exchange(&sends, &mut receives)
    }

    fn gather(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        if self.fits(parts) {
            return self.run(|comm| comm.gather(input, output, parts, root));
        }
        let size = self.size();
        let sends = Parts::only(root, input.len(), size).cut(input, size);
        self.link.exchange(&sends, &mut parts.cut_mut(output, size))
    }

    fn scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        if self.fits(parts) {
            return self.run(|comm| comm.scatter(input, output, parts, root));
        }
        let size = self.size();
        let mut receives = Parts::only(root, output.len(), size).cut_mut(output, size);
        self.link.exchange(&parts.cut(input, size), &mut receives)
    }

    fn reduce_scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        reduction: Reduction,
    ) -> Result<()> {
        let Some(operator) = self.operator(reduction).filter(|_| self.fits(parts)) else {
            return reduce::reduce_scatter(self, input, output, parts, reduction);
        };
        self.run(|comm| comm.reduce_scatter(input, output, parts, operator))?;
        partial::divide_if_average(reduction, self.size(), output);
        Ok(())
    }

    fn all_to_all(
        &mut self,
        input: &[u8],
        sent: &Parts,
        output: &mut [u8],
        received: &Parts,
    ) -> Result<()> {
        let size = self.size();
        match sent {
            Parts::Uneven(_) => self.all_to_all_uneven(input, sent, output, received),
            _ if self.fits(sent) => self.run(|comm| comm.all_to_all(input, sent, output, received)),
            _ => self.link.exchange(&sent.cut(input, size), &mut received.cut_mut(output, size)),
        }
    }
}
