//! An MPI communicator, and its collectives, sends and receives as safe functions.
#![expect(unsafe_code)]

use std::ffi::c_int;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::library::{Handle, Library, UNDEFINED};
use super::runtime::Runtime;
use crate::Result;
use crate::engine::Direction;
use crate::loan::Loan;
use crate::rounds::Parts;

/// A type and an operator that the library has.
#[derive(Clone, Copy)]
pub(super) struct Operator {
    pub(super) dtype: Handle,
    pub(super) op: Handle,
    pub(super) element_bytes: usize,
}

/// A communicator that we own. Its collectives panic unless the buffers have the lengths that the
/// parts say and those fit an `int`, and must be called on a thread that the runtime admits.
pub(super) struct Comm {
    pub(super) runtime: &'static Runtime,
    handle: Handle,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// The most bytes that one call to the library is given, since its counts are `int`s.
    pub(super) limit: usize,
}

impl Comm {
    /// A private copy of `MPI_COMM_WORLD`.
    pub(super) fn world(runtime: &'static Runtime, chunk_bytes: Option<usize>) -> Result<Self> {
        const MOST: usize = 1 << 30;
        let limit = chunk_bytes.map_or(MOST, |bytes| bytes.clamp(64, MOST).next_multiple_of(64));
        let world = runtime.library.world;
        Self::adopt(runtime, split(&runtime.library, world, 0, 0)?, limit)
    }

    /// As [`Engine::split`](crate::engine::Engine::split).
    pub(super) fn split(&self, members: Option<&[usize]>) -> Result<Option<Self>> {
        let place = members.and_then(|members| {
            Some((int(members[0]), int(members.iter().position(|&rank| rank == self.rank)?)))
        });
        let (colour, key) = place.unwrap_or((UNDEFINED, 0));
        let handle = split(self.library(), self.handle, colour, key)?;
        place.map(|_| Self::adopt(self.runtime, handle, self.limit)).transpose()
    }

    fn adopt(runtime: &'static Runtime, handle: Handle, limit: usize) -> Result<Self> {
        let (library, mut rank, mut size) = (&runtime.library, 0, 0);
        // SAFETY: the handle is a new communicator.
        unsafe {
            library.check((library.call.comm_set_errhandler)(handle, library.errors_return))?;
            library.check((library.call.comm_rank)(handle, &mut rank))?;
            library.check((library.call.comm_size)(handle, &mut size))?;
        }
        Ok(Self { runtime, handle, rank: rank as usize, size: size as usize, limit })
    }

    /// The library's name and version.
    pub(super) fn name(&self) -> &str {
        &self.library().name
    }

    /// Records that peers may never answer again, so that this process does not wait for them at exit.
    pub(super) fn note_failure(&self) {
        self.runtime.has_failed.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn library(&self) -> &'static Library {
        &self.runtime.library
    }

    #[inline]
    pub(super) fn barrier(&self) -> Result<()> {
        // SAFETY: the communicator is valid.
        self.library().check(unsafe { (self.library().call.barrier)(self.handle) })
    }

    #[inline]
    pub(super) fn broadcast(&self, data: &mut [u8], root: usize) -> Result<()> {
        let (mpi, count) = (self.library(), int(data.len()));
        // SAFETY: the count is the buffer's.
        mpi.check(unsafe { (mpi.call.bcast)(out(data), count, mpi.byte, int(root), self.handle) })
    }

    #[inline]
    pub(super) fn all_reduce(&self, data: &mut [u8], operator: Operator) -> Result<()> {
        let (mpi, Operator { dtype, op, .. }) = (self.library(), operator);
        let count = operator.count(data.len());
        // SAFETY: the count is the buffer's.
        mpi.check(unsafe {
            (mpi.call.allreduce)(mpi.in_place(), out(data), count, dtype, op, self.handle)
        })
    }

    /// The root's operand is `copy` if there is one, and otherwise `data`, as on the other ranks.
    #[inline]
    pub(super) fn reduce(
        &self,
        data: &mut [u8],
        copy: Option<&[u8]>,
        operator: Operator,
        root: usize,
    ) -> Result<()> {
        let (mpi, Operator { dtype, op, .. }) = (self.library(), operator);
        assert!(copy.is_none_or(|copy| copy.len() == data.len()));
        let count = operator.count(data.len());
        let (from, to) = if self.rank == root {
            (copy.map_or(mpi.in_place(), read), out(data))
        } else {
            (read(data), ptr::null_mut())
        };
        // SAFETY: the count is the buffers'.
        mpi.check(unsafe { (mpi.call.reduce)(from, to, count, dtype, op, int(root), self.handle) })
    }

    #[inline]
    pub(super) fn reduce_scatter(
        &self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        operator: Operator,
    ) -> Result<()> {
        let (mpi, Operator { dtype, op, .. }) = (self.library(), operator);
        assert!(self.is_whole(input, parts) && self.is_own(output, parts));
        let (from, to) = (read(input), out(output));
        let count = |rank| operator.count(parts.range(rank).len());
        // SAFETY: the buffers fit the parts.
        mpi.check(unsafe {
            if let Parts::Equal(_) = parts {
                (mpi.call.reduce_scatter_block)(from, to, count(0), dtype, op, self.handle)
            } else {
                let counts: Vec<_> = (0..self.size).map(count).collect();
                (mpi.call.reduce_scatter)(from, to, counts.as_ptr(), dtype, op, self.handle)
            }
        })
    }

    #[inline]
    pub(super) fn all_gather(
        &self,
        input: Option<&[u8]>,
        output: &mut [u8],
        parts: &Parts,
    ) -> Result<()> {
        let (mpi @ &Library { ref call, byte, .. }, comm) = (self.library(), self.handle);
        assert!(input.is_none_or(|own| self.is_own(own, parts)) && self.is_whole(output, parts));
        let (from, to) = (input.map_or(mpi.in_place(), read), out(output));
        let own = int(parts.range(self.rank).len());
        // SAFETY: the buffers fit the parts.
        mpi.check(unsafe {
            if let Parts::Equal(_) = parts {
                (call.allgather)(from, own, byte, to, own, byte, comm)
            } else {
                let (counts, starts) = self.layout(parts);
                (call.allgatherv)(from, own, byte, to, counts.as_ptr(), starts.as_ptr(), byte, comm)
            }
        })
    }

    #[inline]
    pub(super) fn gather(
        &self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        let (mpi @ &Library { ref call, byte, .. }, comm) = (self.library(), self.handle);
        assert!(self.is_own(input, parts) && (self.rank != root || self.is_whole(output, parts)));
        let (from, to, own, root) = (read(input), out(output), int(input.len()), int(root));
        // SAFETY: the buffers fit the parts.
        mpi.check(unsafe {
            if let Parts::Equal(_) = parts {
                (call.gather)(from, own, byte, to, own, byte, root, comm)
            } else {
                let (counts, starts) = self.layout(parts);
                let (counts, starts) = (counts.as_ptr(), starts.as_ptr());
                (call.gatherv)(from, own, byte, to, counts, starts, byte, root, comm)
            }
        })
    }

    #[inline]
    pub(super) fn scatter(
        &self,
        input: &[u8],
        output: &mut [u8],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        let (mpi @ &Library { ref call, byte, .. }, comm) = (self.library(), self.handle);
        assert!(self.is_own(output, parts) && (self.rank != root || self.is_whole(input, parts)));
        let (from, own, to, root) = (read(input), int(output.len()), out(output), int(root));
        // SAFETY: the buffers fit the parts.
        mpi.check(unsafe {
            if let Parts::Equal(_) = parts {
                (call.scatter)(from, own, byte, to, own, byte, root, comm)
            } else {
                let (counts, starts) = self.layout(parts);
                let (counts, starts) = (counts.as_ptr(), starts.as_ptr());
                (call.scatterv)(from, counts, starts, byte, to, own, byte, root, comm)
            }
        })
    }

    #[inline]
    pub(super) fn all_to_all(
        &self,
        input: &[u8],
        sent: &Parts,
        output: &mut [u8],
        received: &Parts,
    ) -> Result<()> {
        let (mpi @ &Library { ref call, byte, .. }, comm) = (self.library(), self.handle);
        assert!(self.is_whole(input, sent) && self.is_whole(output, received));
        let (from, to) = (read(input), out(output));
        // SAFETY: the buffers fit the parts.
        mpi.check(unsafe {
            if let (&Parts::Equal(sent), &Parts::Equal(received)) = (sent, received) {
                (call.alltoall)(from, int(sent), byte, to, int(received), byte, comm)
            } else {
                let (sent, received) = (self.layout(sent), self.layout(received));
                let [a, b, c, d] = [&sent.0, &sent.1, &received.0, &received.1].map(Vec::as_ptr);
                (call.alltoallv)(from, a, b, byte, to, c, d, byte, comm)
            }
        })
    }

    /// Starts to send or receive this `range` of a loan. The lender keeps the loan open until the
    /// request has finished. A receive with no `peer` takes a message from any rank.
    pub(super) fn start(
        &self,
        direction: Direction,
        (loan, range): (&Loan, Range<usize>),
        peer: Option<usize>,
        tag: c_int,
    ) -> Result<Request> {
        let (mpi @ &Library { ref call, byte, .. }, bytes) = (self.library(), loan.address());
        assert!(range.end <= bytes.len());
        let (at, count) = (bytes.cast::<u8>().as_ptr().wrapping_add(range.start), int(range.len()));
        let (peer, comm, mut handle) = (peer.map_or(mpi.any_source, int), self.handle, 0);
        // SAFETY: the range is within the lent bytes.
        mpi.check(unsafe {
            match direction {
                Direction::Send => (call.isend)(at, count, byte, peer, tag, comm, &mut handle),
                Direction::Receive => (call.irecv)(at, count, byte, peer, tag, comm, &mut handle),
            }
        })?;
        Ok(Request { handle, direction, length: range.len() })
    }

    #[inline]
    fn is_whole(&self, buffer: &[u8], parts: &Parts) -> bool {
        buffer.len() == parts.total(self.size)
    }

    #[inline]
    fn is_own(&self, buffer: &[u8], parts: &Parts) -> bool {
        buffer.len() == parts.range(self.rank).len()
    }

    /// Each part's length, and each part's start.
    fn layout(&self, parts: &Parts) -> (Vec<c_int>, Vec<c_int>) {
        let ranges = (0..self.size).map(|rank| parts.range(rank));
        ranges.map(|range| (int(range.len()), int(range.start))).unzip()
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        // A failed group leaves messages behind, which a communicator that took its place would get.
        if !self.runtime.has_failed.load(Relaxed) && self.runtime.is_running() {
            // SAFETY: the communicator is ours, and this is its last use.
            self.runtime.if_usable(|mpi| unsafe { (mpi.call.comm_free)(&mut self.handle) });
        }
    }
}

/// One send or receive that the library has been given.
pub(super) struct Request {
    handle: Handle,
    direction: Direction,
    pub(super) length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Pending,
    /// With the bytes that moved, which for a receive may be fewer than it had room for.
    Finished(usize),
    /// More was sent than the receive had room for.
    Overflowed,
}

impl Request {
    /// Lets the library advance all its messages. The request has ended unless it is pending.
    pub(super) fn test(&mut self, mpi: &Library) -> Result<Progress> {
        let (mut is_finished, mut status, mut class, mut count) = (0, [0; _], 0, int(self.length));
        // SAFETY: the handle is a request, and the code and the status are the library's own.
        unsafe {
            let code = (mpi.call.test)(&mut self.handle, &mut is_finished, &mut status);
            if code != 0 {
                (mpi.call.error_class)(code, &mut class);
                if class == mpi.truncated {
                    return Ok(Progress::Overflowed);
                }
            }
            mpi.check(code)?;
            if is_finished == 0 {
                return Ok(Progress::Pending);
            }
            if self.direction == Direction::Receive {
                mpi.check((mpi.call.get_count)(&status, mpi.byte, &mut count))?;
            }
        }
        Ok(Progress::Finished(count as usize))
    }

    /// Asks the library to give up a receive. It does so unless the message is already arriving, and
    /// either way the request is pending until a test says otherwise. Libraries cannot give up sends.
    pub(super) fn cancel(&mut self, mpi: &Library) {
        if self.direction == Direction::Receive {
            // SAFETY: the handle is a request.
            unsafe { (mpi.call.cancel)(&mut self.handle) };
        }
    }
}

impl Operator {
    #[inline]
    fn count(self, bytes: usize) -> c_int {
        int(bytes >> self.element_bytes.trailing_zeros())
    }
}

fn split(mpi: &Library, parent: Handle, colour: c_int, key: c_int) -> Result<Handle> {
    let mut handle = 0;
    // SAFETY: the parent is a valid communicator.
    mpi.check(unsafe { (mpi.call.comm_split)(parent, colour, key, &mut handle) })?;
    Ok(handle)
}

#[inline]
fn int(number: usize) -> c_int {
    c_int::try_from(number).expect("ranks, and counts within the limit, fit an int")
}

/// An empty slice of bytes may have the address 1, which Open MPI takes for `MPI_IN_PLACE`.
#[inline]
fn read(buffer: &[u8]) -> *const u8 {
    if buffer.is_empty() { ptr::null() } else { buffer.as_ptr() }
}

#[inline]
fn out(buffer: &mut [u8]) -> *mut u8 {
    if buffer.is_empty() { ptr::null_mut() } else { buffer.as_mut_ptr() }
}
