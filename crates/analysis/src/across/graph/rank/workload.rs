//! A rank's useful work, divided so that it can be compared with its peers'.

use rankwise_schema::Collective;
use rankwise_trace::{Column, HostId, Nanos, ShapesId, StrId, Trace};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Profile;
use crate::across::calls::RankCall;
use crate::across::{Phase, Work};

/// The work of one phase between two calls. Ranks that run the same program have the same blocks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::across) struct Block {
    /// An index into the rank's steps.
    pub(in crate::across) step: u32,
    /// The calls that the rank had issued in this step.
    pub(in crate::across) calls_before: u32,
    pub(in crate::across) phase: Phase,
    /// Whether it works on what an all-to-all brought from other ranks.
    pub(in crate::across) is_routed: bool,
}

/// The work of one operator in a block.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::across) struct Item {
    pub(in crate::across) block: u32,
    pub(in crate::across) operator: Option<StrId>,
    /// A figure that grows with its inputs, summed over its calls; 0 if the trace does not show them.
    pub(in crate::across) size: f32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::across) struct Workload {
    #[serde(with = "crate::digest::columns")]
    pub(in crate::across) blocks: Vec<Block>,
    #[serde(with = "crate::digest::columns")]
    pub(in crate::across) items: Vec<Item>,
}

impl Workload {
    /// Sums a figure of each item over each block.
    pub(in crate::across) fn by_block(&self, figures: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.blocks.len()];
        self.items
            .iter()
            .zip(figures)
            .for_each(|(item, figure)| sums[item.block as usize] += figure);
        sums
    }
}

/// When work was asked for, and then when it began, since all work of a graph is asked for at once.
pub(in crate::across) type Turn = (Nanos, Nanos);

pub(in crate::across) fn turn(profile: &Profile, call: &RankCall) -> Option<Turn> {
    let (host, device) = (&profile.trace.host, &profile.trace.device);
    Some(match *call.work.first()? {
        Work::Host(id) => (host.start[call.issue.unwrap_or(id)], host.start[id]),
        Work::Device(id) => (profile.launched_at(id), device.start[id]),
    })
}

/// What a rank asked an all-to-all to send and to receive, in elements.
type Exchange = (Option<u64>, Option<u64>);

pub(super) struct WorkloadBuilder {
    workload: Workload,
    /// For each step, the turns of its calls in order, and the all-to-all whose output is then in use.
    calls: Vec<Vec<(Turn, Option<Exchange>)>>,
    /// The largest size among each host event and those inside it.
    sizes: Column<HostId, f32>,
    blocks: FxHashMap<(u32, u32, Phase), u32>,
    items: FxHashMap<(u32, Option<StrId>), u32>,
}

impl WorkloadBuilder {
    pub(super) fn new(profile: &Profile, calls: &[RankCall]) -> Self {
        let mut ordered: Vec<_> = calls
            .iter()
            .filter_map(|call| Some((call.step?, turn(profile, call)?, call)))
            .collect();
        ordered.sort_by_key(|&(step, turn, _)| (step, turn));
        let mut by_step: Vec<Vec<(Turn, Option<Exchange>)>> = vec![Vec::new(); profile.steps.len()];
        for (step, turn, call) in ordered {
            let earlier = &mut by_step[step as usize];
            earlier.push((turn, routing_after(earlier.last().and_then(|call| call.1), call)));
        }
        Self {
            workload: Workload::default(),
            calls: by_step,
            sizes: sizes(&profile.trace),
            blocks: FxHashMap::default(),
            items: FxHashMap::default(),
        }
    }

    pub(super) fn size_of(&self, event: HostId) -> Option<f32> {
        Some(self.sizes[event]).filter(|&size| size > 0.0)
    }

    pub(super) fn calls_before(&self, step: usize, turn: Turn) -> u32 {
        self.calls[step].partition_point(|call| call.0 < turn) as u32
    }

    /// Adds a piece of useful work, and returns the index of its item. `size` is given what the
    /// all-to-all before it brought, if the work is routed.
    pub(super) fn add(
        &mut self,
        (step, turn, phase): (usize, Turn, Phase),
        operator: Option<StrId>,
        size: impl FnOnce(Option<f32>) -> Option<f32>,
    ) -> u32 {
        let calls_before = self.calls_before(step, turn);
        let routing =
            calls_before.checked_sub(1).and_then(|last| self.calls[step][last as usize].1);
        let Workload { blocks, items } = &mut self.workload;
        let block = *self.blocks.entry((step as u32, calls_before, phase)).or_insert_with(|| {
            blocks.push(Block {
                step: step as u32,
                calls_before,
                phase,
                is_routed: routing.is_some(),
            });
            blocks.len() as u32 - 1
        });
        let item = *self.items.entry((block, operator)).or_insert_with(|| {
            items.push(Item { block, operator, size: 0.0 });
            items.len() as u32 - 1
        });
        let received = routing.and_then(|(_, received)| received);
        items[item as usize].size += size(received.map(|elements| elements as f32)).unwrap_or(0.0);
        item
    }

    pub(super) fn finish(self) -> Workload {
        self.workload
    }
}

/// Routing begins at an all-to-all that changes how much a rank holds, and ends at the one that gives it
/// back as much as it first sent.
fn routing_after(before: Option<Exchange>, call: &RankCall) -> Option<Exchange> {
    let exchange = (call.request.input, call.request.output);
    match before {
        _ if call.request.op != Some(Collective::AllToAll) => before,
        Some((sent, _)) if sent.is_some() && sent == exchange.1 => None,
        Some(_) => before,
        None => (exchange.0.is_none() || exchange.0 != exchange.1).then_some(exchange),
    }
}

/// An event's size is the product of its two largest inputs. For a matrix product or attention, that grows
/// with the batch or the sequence as the work does.
fn sizes(trace: &Trace) -> Column<HostId, f32> {
    let of_shapes = |shapes: &rankwise_trace::Shapes| {
        let tensors =
            shapes.inputs().flat_map(|input| input.iter()).filter(|dims| !dims.is_empty());
        let volumes = tensors.map(|dims| dims.iter().map(|&length| length as f32).product::<f32>());
        let [largest, second] = volumes.fold([0.0_f32, 1.0], |[largest, second], volume| {
            [largest.max(volume), second.max(largest.min(volume))]
        });
        Some(largest * second).filter(|size| size.is_finite()).unwrap_or(0.0)
    };
    let by_shapes: Column<ShapesId, f32> = trace.shapes.values().iter().map(of_shapes).collect();
    let host = &trace.host;
    let mut sizes: Column<HostId, f32> =
        host.ids().map(|id| host.shapes(id).map_or(0.0, |shapes| by_shapes[shapes])).collect();
    for id in host.ids().rev() {
        if let Some(parent) = host.parent[id] {
            sizes[parent] = sizes[parent].max(sizes[id]);
        }
    }
    sizes
}
