//! Fills buffers with data that differs by group, rank and position, and counts wrong results.

mod table;
mod values;

use rankwise_schema::ReduceOp;

use crate::error::Result;
use crate::pattern::{Shape, Task};
use crate::{Backend, Buffer, Operation};
pub(crate) use table::mix;
use table::{Table, decode_float};
use values::Values;

/// Buffers are written and read this many bytes at a time, so checking needs little memory.
pub(crate) const PIECE_BYTES: usize = 1 << 20;

/// What a check found on one rank.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Verdict {
    pub(crate) wrong: u64,
    /// The largest error of a float that is within tolerance, over the largest expected value.
    pub(crate) relative_error: f64,
}

/// One task's data for one round of checking.
pub(crate) struct Check<'a> {
    task: &'a Task<'a>,
    seed: u64,
    values: Values,
}

/// A run of elements that comes from one source.
struct Segment {
    /// The member whose input it is, or `None` for the reduction of all inputs.
    member: Option<usize>,
    /// Where in that source it starts.
    first: usize,
    length: usize,
}

impl<'a> Check<'a> {
    pub(crate) fn new(task: &'a Task<'a>, round: usize) -> Self {
        let seed = mix(mix(round as u64 + 1) ^ task.call.group.0 as u64);
        Self { task, seed, values: Values::new(task.pattern, seed) }
    }

    /// Writes the input, and spoils the output so that a call that skips an element is caught.
    pub(crate) fn prepare(&self, backend: &mut dyn Backend) -> Result<()> {
        let call = &self.task.call;
        if call.output != call.input {
            let mut at = 0;
            for segment in self.segments() {
                let spoiled = self.table(&segment).spoiled();
                self.write(backend, call.output, at, &spoiled, &segment)?;
                at += segment.length;
            }
        }
        let input = self.whole_input();
        self.write(backend, call.input, 0, &self.table(&input), &input)
    }

    /// Writes data that can be reduced any number of times. A sum or product in place would soon
    /// reach infinity, which some processors handle slowly, so it starts at its fixed point.
    pub(crate) fn prepare_for_timing(&self, backend: &mut dyn Backend) -> Result<()> {
        let pattern = self.task.pattern;
        let fixed_point = match pattern.op() {
            Some(ReduceOp::Sum | ReduceOp::MulSum) if pattern.in_place() => 0,
            Some(ReduceOp::Prod) if pattern.in_place() => 1,
            _ => return self.prepare(backend),
        };
        let table = Table::of_integers(pattern.dtype, |_| fixed_point);
        self.write(backend, self.task.call.input, 0, &table, &self.whole_input())
    }

    /// Compares the output with what it should be, and adds to the verdict.
    pub(crate) fn verify(&self, backend: &mut dyn Backend, verdict: &mut Verdict) -> Result<()> {
        let dtype = self.task.pattern.dtype;
        let width = dtype.size();
        let (mut found, mut expected) = (Vec::new(), Vec::new());
        let mut at = 0;
        for segment in self.segments() {
            let table = self.table(&segment);
            let floats = dtype.is_float().then(|| (self.values.tolerance(&table), table.largest()));
            for (start, length) in pieces(segment.length, width) {
                found.resize(length * width, 0);
                expected.resize(length * width, 0);
                backend.read(
                    self.task.call.output,
                    (self.task.call.offset + at + start) * width,
                    &mut found,
                )?;
                table.expand(self.seed, segment.first + start, &mut expected);
                if found == expected {
                    continue;
                }
                let pairs = found.chunks_exact(width).zip(expected.chunks_exact(width));
                let Some((tolerance, largest)) = floats else {
                    verdict.wrong += pairs.filter(|(a, b)| a != b).count() as u64;
                    continue;
                };
                for (found, expected) in pairs {
                    let error = (decode_float(dtype, found) - decode_float(dtype, expected)).abs();
                    if error <= tolerance {
                        verdict.relative_error = verdict.relative_error.max(error / largest);
                    } else {
                        verdict.wrong += 1;
                    }
                }
            }
            at += segment.length;
        }
        Ok(())
    }

    fn whole_input(&self) -> Segment {
        Segment { member: Some(self.task.member), first: 0, length: self.task.lengths().0 }
    }

    fn table(&self, segment: &Segment) -> Table {
        match segment.member {
            Some(member) => self.values.input(member),
            None => self.values.reduced(self.task.lengths().0),
        }
    }

    fn write(
        &self,
        backend: &mut dyn Backend,
        buffer: Buffer,
        at: usize,
        table: &Table,
        segment: &Segment,
    ) -> Result<()> {
        let width = self.task.pattern.dtype.size();
        let mut piece = Vec::new();
        for (start, length) in pieces(segment.length, width) {
            piece.resize(length * width, 0);
            table.expand(self.seed, segment.first + start, &mut piece);
            backend.write(buffer, (self.task.call.offset + at + start) * width, &piece)?;
        }
        Ok(())
    }

    /// What the output must hold, from start to end.
    fn segments(&self) -> Vec<Segment> {
        let me = self.task.member;
        let length = self.task.lengths().1;
        let before_me = |counts: &[usize]| counts[..me].iter().sum();
        let one = |member, first| vec![Segment { member, first, length }];
        let from = |member, first, length| Segment { member: Some(member), first, length };
        match &self.task.call.operation {
            _ if length == 0 => Vec::new(),
            Operation::Barrier => Vec::new(),
            Operation::AllReduce { .. } | Operation::Reduce { .. } => one(None, 0),
            Operation::ReduceScatter { counts, .. } => one(None, before_me(counts)),
            Operation::Broadcast { root, .. } => one(Some(*root), 0),
            Operation::Scatter { counts, root } => one(Some(*root), before_me(counts)),
            Operation::AllGather { counts }
            | Operation::Hypercube { counts }
            | Operation::Gather { counts, .. } => {
                counts.iter().enumerate().map(|(member, &count)| from(member, 0, count)).collect()
            }
            Operation::AllToAll { receive, .. } => {
                let first = |member: usize, count: usize| match &self.task.pattern.shape {
                    Shape::Splits(splits) => before_me(&splits[member]),
                    _ => me * count,
                };
                let chunks = receive.iter().enumerate();
                chunks.map(|(member, &count)| from(member, first(member, count), count)).collect()
            }
            Operation::Messages { count, from: senders, .. } => {
                senders.iter().map(|&member| from(member, 0, *count)).collect()
            }
        }
    }
}

/// The start and length of each piece of a run of elements.
fn pieces(length: usize, width: usize) -> impl Iterator<Item = (usize, usize)> {
    let step = PIECE_BYTES / width;
    (0..length).step_by(step).map(move |start| (start, step.min(length - start)))
}
