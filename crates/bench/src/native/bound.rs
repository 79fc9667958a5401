//! Works out everything about a call beforehand, so that the timed loop holds the call alone.

use std::cell::Cell;
use std::time::Duration;

use rankwise_collectives::{Communicator, QuantisedTimes, Result, Transfer, Untyped};
use rankwise_schema::DType;

use super::composed;
use super::memory::Unclaimed;
use crate::{Operation, RankCall};

/// Receives that are in flight together need separate memory. A window that would need more than
/// this is sent in several parts, by when the messages are large enough to fill any link.
const WINDOW_BYTES: usize = 16 << 20;

/// Makes one call so many times. Each kind of call has its own loop.
pub(super) type Bound<'a> = Box<dyn FnMut(usize) -> Result<()> + 'a>;

/// The time that quantised calls have spent packing and unpacking.
#[derive(Default)]
pub(super) struct Quantising {
    totals: [Cell<Duration>; 2],
    calls: Cell<usize>,
}

impl Quantising {
    fn add(&self, times: QuantisedTimes) {
        self.totals[0].update(|total| total + times.quantise);
        self.totals[1].update(|total| total + times.restore);
        self.calls.update(|calls| calls + 1);
    }

    pub(super) fn means(&self) -> [Duration; 2] {
        self.totals.each_ref().map(|total| total.get().div_f64(self.calls.get().max(1) as f64))
    }
}

/// The spare memory that [`bind`] claims for this call.
pub(super) fn spare_bytes(call: &RankCall, group: &Communicator) -> usize {
    if call.is_composed_reduction() {
        return composed::spare_bytes(call, group);
    }
    let Operation::Messages { count, ref from, window, .. } = call.operation else { return 0 };
    let message_bytes = count * call.dtype.size();
    (depth(message_bytes, window) - 1) * from.len() * message_bytes
}

pub(super) fn bind<'a>(
    call: &'a RankCall,
    group: &'a Communicator,
    memory: &mut Unclaimed<'a>,
    quantising: &'a Quantising,
) -> Result<Bound<'a>> {
    let (read, written) = call.operation.lengths(group.rank());
    let [read, written] = [read, written].map(|count| count * call.dtype.size());
    match call.operation {
        _ if call.is_composed_reduction() => Ok(composed::reduction(call, group, memory)),
        Operation::Hypercube { .. } => {
            let input = memory.claim(call, call.input, read);
            Ok(composed::hypercube(group, input, memory.claim(call, call.output, written)))
        }
        Operation::Barrier => Ok(repeating(move || group.barrier())),
        Operation::Messages { .. } => Ok(messages(call, group, [read, written], memory)),
        Operation::Reduce { root, .. } if root != group.rank() => {
            in_place(call, group, None, memory.claim(call, call.input, read), quantising)
        }
        Operation::Broadcast { root, .. } if root != group.rank() => {
            in_place(call, group, None, memory.claim(call, call.output, written), quantising)
        }
        Operation::AllReduce { .. } | Operation::Reduce { .. } | Operation::Broadcast { .. } => {
            let source =
                (call.input != call.output).then(|| &*memory.claim(call, call.input, read));
            in_place(call, group, source, memory.claim(call, call.output, written), quantising)
        }
        _ => {
            let input = memory.claim(call, call.input, read);
            chunked(call, group, input, memory.claim(call, call.output, written), quantising)
        }
    }
}

/// The engines lack the 8-bit floats, which they can move as bytes.
fn engine_type(call: &RankCall) -> DType {
    if call.dtype.is_float8() { DType::UInt8 } else { call.dtype }
}

pub(super) fn repeating<'a>(mut call: impl FnMut() -> Result<()> + 'a) -> Bound<'a> {
    Box::new(move |repeats| (0..repeats).try_for_each(|_| call()))
}

/// The engine has these calls in place only, so a caller with a separate `source` would copy first.
fn in_place<'a>(
    call: &'a RankCall,
    group: &'a Communicator,
    source: Option<&'a [u8]>,
    data: &'a mut [u8],
    quantising: &'a Quantising,
) -> Result<Bound<'a>> {
    let dtype = engine_type(call);
    macro_rules! on_data {
        (|$data:ident| $call:expr) => {
            match source {
                None => {
                    let mut $data = Untyped::new(dtype, data)?;
                    repeating(move || $call)
                }
                Some(source) => repeating(move || {
                    data.copy_from_slice(source);
                    let mut $data = Untyped::new(dtype, &mut *data)?;
                    $call
                }),
            }
        };
    }
    let tally = |times| quantising.add(times);
    Ok(match (&call.operation, call.bits) {
        (&Operation::AllReduce { op, .. }, None) => {
            on_data!(|data| group.all_reduce(&mut data, op))
        }
        (&Operation::AllReduce { op, .. }, Some(bits)) => {
            on_data!(|data| group.all_reduce_quantised(&mut data, op, bits).map(tally))
        }
        (&Operation::Reduce { op, root, .. }, None) => {
            on_data!(|data| group.reduce(&mut data, op, root))
        }
        (&Operation::Reduce { op, root, .. }, Some(bits)) => {
            on_data!(|data| group.reduce_quantised(&mut data, op, root, bits).map(tally))
        }
        (&Operation::Broadcast { root, .. }, _) => {
            on_data!(|data| group.broadcast(&mut data, root))
        }
        (other, _) => unreachable!("{other:?} needs two buffers"),
    })
}

fn chunked<'a>(
    call: &'a RankCall,
    group: &'a Communicator,
    input: &'a [u8],
    output: &'a mut [u8],
    quantising: &'a Quantising,
) -> Result<Bound<'a>> {
    let dtype = engine_type(call);
    let (input, mut output) = (Untyped::new(dtype, input)?, Untyped::new(dtype, output)?);
    // Chunks of one size let the engine use its plain form.
    let are_even = |counts: &[usize]| counts.iter().all(|&count| count == counts[0]);
    let tally = |times| quantising.add(times);
    Ok(match call.operation {
        Operation::AllGather { ref counts } => match are_even(counts) {
            true => repeating(move || group.all_gather(&input, &mut output)),
            false => repeating(move || group.all_gather_v(&input, &mut output, counts)),
        },
        Operation::Gather { ref counts, root } => match are_even(counts) {
            true => repeating(move || group.gather(&input, &mut output, root)),
            false => repeating(move || group.gather_v(&input, &mut output, counts, root)),
        },
        Operation::Scatter { ref counts, root } => match are_even(counts) {
            true => repeating(move || group.scatter(&input, &mut output, root)),
            false => repeating(move || group.scatter_v(&input, &mut output, counts, root)),
        },
        Operation::ReduceScatter { ref counts, op } => match are_even(counts) {
            true => repeating(move || group.reduce_scatter(&input, &mut output, op)),
            false => repeating(move || group.reduce_scatter_v(&input, &mut output, counts, op)),
        },
        Operation::AllToAll { ref send, ref receive, even } => match (call.bits, even) {
            (None, true) => repeating(move || group.all_to_all(&input, &mut output)),
            (None, false) => {
                repeating(move || group.all_to_all_v(&input, send, &mut output, receive))
            }
            (Some(bits), true) => {
                repeating(move || group.all_to_all_quantised(&input, &mut output, bits).map(tally))
            }
            (Some(bits), false) => repeating(move || {
                group.all_to_all_v_quantised(&input, send, &mut output, receive, bits).map(tally)
            }),
        },
        ref other => unreachable!("{other:?} has no chunks"),
    })
}

/// They travel as bytes, since nothing is computed on them.
fn messages<'a>(
    call: &'a RankCall,
    group: &'a Communicator,
    [read, written]: [usize; 2],
    memory: &mut Unclaimed<'a>,
) -> Bound<'a> {
    let Operation::Messages { count, ref to, ref from, window } = call.operation else {
        unreachable!("only messages come here");
    };
    let input: &[u8] = memory.claim(call, call.input, read);
    let mut output = memory.claim(call, call.output, written);
    let message_bytes = count * call.dtype.size();
    let (depth, each_round) = (depth(message_bytes, window), from.len() + to.len());
    let mut transfers = Vec::with_capacity(depth * each_round);
    for _ in 0..depth {
        for &peer in from {
            let in_output = output.split_off_mut(..message_bytes);
            let landing = in_output.unwrap_or_else(|| memory.claim_spare(message_bytes));
            transfers.push(Transfer::recv(landing, peer, 0));
        }
        transfers.extend(to.iter().map(|&peer| Transfer::send(input, peer, 0)));
    }
    if depth == window {
        return repeating(move || group.exchange(&mut transfers));
    }
    repeating(move || {
        (0..window).step_by(depth).try_for_each(|sent| {
            group.exchange(&mut transfers[..depth.min(window - sent) * each_round])
        })
    })
}

/// How many of a window's messages between two ranks are in flight together.
fn depth(message_bytes: usize, window: usize) -> usize {
    (WINDOW_BYTES / message_bytes.max(1)).clamp(1, window)
}
