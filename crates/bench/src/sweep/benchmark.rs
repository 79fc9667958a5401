//! The things that can be measured, under the names of PARAM and nccl-tests.

use std::fmt;
use std::str::FromStr;

use rankwise_schema::{Collective, bare_name};

/// A collective, in one of its forms, or a pattern of messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "docs/bench.md describes each under its name")]
pub enum Benchmark {
    AllReduce,
    Reduce,
    Broadcast,
    AllGather,
    AllGatherBase,
    AllGatherV,
    Gather,
    Scatter,
    ReduceScatter,
    ReduceScatterBase,
    ReduceScatterV,
    AllToAll,
    AllToAllV,
    AllToAllSingle,
    Incast,
    Multicast,
    SendRecv,
    Hypercube,
    Barrier,
    PointToPoint,
    AllGatherObject,
    BroadcastObjectList,
}

use Benchmark::*;

impl Benchmark {
    /// Every benchmark that `--collective` can name on any backend.
    pub const COLLECTIVES: &[Self] = &[
        AllReduce,
        Reduce,
        Broadcast,
        AllGather,
        AllGatherBase,
        AllGatherV,
        Gather,
        Scatter,
        ReduceScatter,
        ReduceScatterBase,
        ReduceScatterV,
        AllToAll,
        AllToAllV,
        AllToAllSingle,
        Incast,
        Multicast,
        SendRecv,
        Hypercube,
        Barrier,
    ];
    /// Those that only `torch.distributed` has.
    const ON_OBJECTS: &[Self] = &[AllGatherObject, BroadcastObjectList];

    /// The name in flags and rows.
    pub const fn name(self) -> &'static str {
        match self {
            AllReduce => "all_reduce",
            Reduce => "reduce",
            Broadcast => "broadcast",
            AllGather => "all_gather",
            AllGatherBase => "all_gather_base",
            AllGatherV => "all_gather_v",
            Gather => "gather",
            Scatter => "scatter",
            ReduceScatter => "reduce_scatter",
            ReduceScatterBase => "reduce_scatter_base",
            ReduceScatterV => "reduce_scatter_v",
            AllToAll => "all_to_all",
            AllToAllV => "all_to_allv",
            AllToAllSingle => "all_to_all_single",
            Incast => "incast",
            Multicast => "multicast",
            SendRecv => "sendrecv",
            Hypercube => "hypercube",
            Barrier => "barrier",
            PointToPoint => "pt2pt",
            AllGatherObject => "all_gather_object",
            BroadcastObjectList => "broadcast_object_list",
        }
    }

    pub(super) const fn kind(self) -> Collective {
        match self {
            AllReduce => Collective::AllReduce,
            Reduce => Collective::Reduce,
            Broadcast | BroadcastObjectList => Collective::Broadcast,
            AllGather | AllGatherBase | AllGatherV | AllGatherObject | Hypercube => {
                Collective::AllGather
            }
            Gather => Collective::Gather,
            Scatter => Collective::Scatter,
            ReduceScatter | ReduceScatterBase | ReduceScatterV => Collective::ReduceScatter,
            AllToAll | AllToAllV | AllToAllSingle => Collective::AllToAll,
            Incast | Multicast | SendRecv | PointToPoint => Collective::Send,
            Barrier => Collective::Barrier,
        }
    }

    pub(super) fn reduces(self) -> bool {
        self.kind().reduces()
    }

    pub(super) fn is_pickled(self) -> bool {
        Self::ON_OBJECTS.contains(&self)
    }

    pub(super) fn has_root(self) -> bool {
        self.kind().has_root() || matches!(self, Incast | Multicast)
    }

    /// Whether its buffer is cut into one chunk for each rank.
    pub(super) fn has_chunks(self) -> bool {
        self.kind().has_chunks()
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Benchmark {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let bare = bare_name(name);
        let all = || Self::COLLECTIVES.iter().chain(Self::ON_OBJECTS);
        if let Some(&known) = all().find(|b| bare_name(b.name()) == bare) {
            return Ok(known);
        }
        Err(match bare.as_str() {
            "pt2pt" => "ask for it with --pt2pt one2one or --pt2pt pairwise".into(),
            _ => {
                let names: Vec<_> = all().map(|known| known.name()).collect();
                format!("the collectives are {}", names.join(", "))
            }
        })
    }
}
