//! Reads PyTorch's execution traces, which list one process's operators with no times.
//!
//! Each rank's calls become entries of PARAM's basic format, and are then matched as those are.

mod nodes;
mod placement;

use std::collections::{BTreeSet, HashMap};
use std::io::{BufReader, Read};

use nodes::{Call, File, ListedGroup, text};
use rankwise_schema::{Collective, DType, Schedule, bare_name};
use serde_json::{Value, json};

use super::ParamTrace;
use crate::Error;
use crate::error::{Result, refuse};

/// The communication in one process's execution trace.
#[derive(Clone, Debug)]
pub struct ExecutionTrace {
    groups: Vec<ListedGroup>,
    calls: Vec<Call>,
}

/// Which calls hold their rank up until they end. A trace does not always show that. The more do,
/// the closer the schedule stays to every rank's own order, so these are tried in turn.
#[derive(Clone, Copy, PartialEq)]
enum Blocking {
    All,
    Collectives,
    /// Only the recorded waits do.
    None,
}

impl ExecutionTrace {
    /// How the schedule's note begins if the groups of some calls had to be guessed.
    pub const GUESSED_GROUPS: &str = "Calls that fit several groups";

    /// Parses a trace as it is read.
    pub fn read(json: impl Read) -> Result<Self> {
        let file: File = match serde_json::from_reader(BufReader::new(json)) {
            Ok(file) => file,
            Err(fault) if fault.is_eof() => refuse!(
                "the execution trace is cut short: its process ended before the observer's \
                 unregister_callback()"
            ),
            Err(fault) => refuse!("not an execution trace: {fault}"),
        };
        let (groups, calls) = file.communication().map_err(Error::Refused)?;
        Ok(Self { groups, calls })
    }

    /// The number of ranks in the job, as far as the trace shows it.
    pub fn ranks(&self) -> Option<usize> {
        let listed = self.groups.iter().flat_map(|group| {
            group.ranks.iter().map(|rank| rank.saturating_add(1)).chain([group.group_size])
        });
        let of_call = |call: &Call| match call.layout {
            Some([first, stride, size]) if size > 0 => {
                first.saturating_add(stride.saturating_mul(size - 1)).saturating_add(1)
            }
            _ => call.splits[0].len(),
        };
        let calls = self.calls.iter().filter(|call| call.collective().is_some());
        listed.chain(calls.map(of_call)).max().filter(|&ranks| ranks > 0)
    }

    /// The process's rank, if a call shows it. Gloo's do not.
    pub fn rank(&self) -> Option<usize> {
        use Collective::{AllGather, AllReduce, AllToAll, ReduceScatter};
        let ranks = self.ranks().filter(|&ranks| ranks <= Schedule::MAX_RANKS)?;
        let names_caller = |call: &&Call| {
            matches!(call.collective(), Some(AllGather | AllReduce | AllToAll | ReduceScatter))
        };
        let call = self.calls.iter().find(names_caller)?;
        self.members(call, ranks).ok()?.get(call.rank?).copied()
    }

    /// The schedule of a job of `ranks` ranks, from each rank's trace or from one that all follow.
    pub fn schedule(mut traces: Vec<(usize, Self)>, ranks: usize) -> Result<Schedule> {
        if ranks > Schedule::MAX_RANKS {
            refuse!("{ranks} ranks are more than can be matched");
        }
        if traces.iter().all(|(_, trace)| trace.calls.is_empty()) {
            refuse!("the execution trace records no communication");
        }
        let guessed = placement::place(&mut traces, ranks)?;
        let is_shared = traces.len() < ranks;
        let attempt = |blocking| {
            let lists = traces.iter().map(|(rank, trace)| {
                ParamTrace::from_entries(trace.entries(*rank, ranks, is_shared, blocking)?)
            });
            let lists = lists.collect::<Result<Vec<_>>>()?;
            if is_shared { lists[0].schedule_for_all(ranks) } else { ParamTrace::schedule(&lists) }
        };
        let mut schedule = attempt(Blocking::All)
            .or_else(|_| attempt(Blocking::Collectives))
            .or_else(|_| attempt(Blocking::None))?;
        if is_shared {
            let note =
                "Every rank follows the one trace, in the groups and messages that it shows.";
            schedule.notes.insert(0, note.into());
        }
        if guessed > 0 {
            schedule.notes.push(format!(
                "{}, of which the largest was taken: {guessed} for each rank at most. Gloo's execution \
                 traces do not name a call's group, so give the job's profiler traces with --times.",
                Self::GUESSED_GROUPS
            ));
        }
        let calls = || traces.iter().flat_map(|(_, trace)| &trace.calls);
        if calls().any(|call| call.dtype.is_none() && call.sizes[0] > 0) {
            schedule
                .notes
                .push("Calls of an unsupported element type are replayed as bytes.".into());
        }
        Ok(schedule)
    }

    /// The ranks of the call's group, in the group's order.
    fn members(&self, call: &Call, ranks: usize) -> Result<Vec<usize>> {
        let is_named = |group: &&ListedGroup| Some(text(&group.pg_name)) == call.group;
        let is_whole = |group: &ListedGroup| group.group_size == ranks;
        Ok(match (self.groups.iter().find(is_named), call.layout) {
            (Some(group), _) if !group.ranks.is_empty() => group.ranks.clone(),
            (_, Some([first, stride, size])) if (stride > 0 || size == 1) && size <= ranks => (0
                ..size)
                .map(|member| first.saturating_add(stride.saturating_mul(member)))
                .collect(),
            (Some(_), _) => (0..ranks).collect(),
            (None, None) if self.groups.iter().all(is_whole) => (0..ranks).collect(),
            _ => refuse!(
                "a call is made in a group whose ranks the execution trace does not list; replay its profiler traces instead"
            ),
        })
    }

    fn entries(
        &self,
        rank: usize,
        ranks: usize,
        is_shared: bool,
        blocking: Blocking,
    ) -> Result<Vec<Value>> {
        let unplaced =
            self.calls.iter().filter(|it| it.layout.is_none() && it.collective().is_some());
        let unplaced: BTreeSet<_> = unplaced.filter_map(|call| call.group.as_ref()).collect();
        if self.groups.is_empty() && unplaced.len() > 1 {
            refuse!(
                "the job has several groups, and this old schema does not list their ranks; replay \
                 its profiler traces instead"
            );
        }
        let mut entries = Vec::new();
        // The calls that a wait may mean. Some waits name no group.
        let mut requests = HashMap::new();
        let mut listed_groups = BTreeSet::new();
        for (index, call) in self.calls.iter().enumerate() {
            let Some(collective) = call.collective() else {
                match bare_name(&call.name).as_str() {
                    "wait" => {
                        let request = (requests.get(&(&call.sequence, &call.group)))
                            .or(requests.get(&(&call.sequence, &None)));
                        entries.extend(request.map(|req| json!({"comms": "wait", "req": req})));
                    }
                    "init" | "coalesced" => {}
                    _ => entries.push(json!({"comms": call.name})),
                }
                continue;
            };
            let is_message = matches!(collective, Collective::Send | Collective::Recv);
            let blocks =
                blocking == Blocking::All || blocking == Blocking::Collectives && !is_message;
            for group in [&call.group, &None] {
                requests.insert((&call.sequence, group), index);
            }
            let mut entry = json!({
                "comms": collective.name(),
                "dtype": call.dtype.unwrap_or(DType::UInt8),
                "in_msg_size": call.sizes[0],
                "out_msg_size": call.sizes[1],
                "in_split": call.splits[0],
                "out_split": call.splits[1],
                "root": call.rank.filter(|_| collective.has_root()),
                "req": (!blocks).then_some(index),
                "use_batch": !blocks,
            });
            if is_message {
                let members = self.members(call, ranks)?;
                let peer = call.rank.and_then(|peer| members.get(peer));
                let (own, other, answer) = match collective {
                    Collective::Send => ("src_rank", "dst_rank", "recv"),
                    _ => ("dst_rank", "src_rank", "send"),
                };
                (entry[own], entry[other]) = (json!(rank), json!(peer));
                if is_shared {
                    entries.push(entry.clone());
                    entry["comms"] = answer.into();
                }
            } else {
                let name = call
                    .group
                    .as_ref()
                    .filter(|_| call.layout.is_some() || !self.groups.is_empty());
                entry["pg_id"] = json!(name.map_or("all ranks", String::as_str));
                if listed_groups.insert(name) {
                    entry["global_ranks"] = json!(self.members(call, ranks)?);
                }
            }
            entries.push(entry);
        }
        Ok(entries)
    }
}
