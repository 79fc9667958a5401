//! Works out which group makes each of Gloo's calls, since its execution traces do not say.
//!
//! A trace does list its rank's groups. A call fits a group if its chunks, root or peer suit the
//! group's size, and if the other members make a matching call.

use std::collections::{BTreeMap, HashSet};

use rankwise_schema::{Collective, DType};

use super::ExecutionTrace;
use super::nodes::{Call, text};
use crate::error::{Result, refuse};

/// What the two sides of a call have in common: its kind, type, size, and root or peer.
type Signature = (Collective, Option<DType>, u64, Option<usize>);

/// A group that a call fits.
#[derive(Clone, Copy, PartialEq)]
struct Candidate<'a> {
    members: &'a [usize],
    name: &'a str,
}

/// Names the group of every call that has none, and returns how many calls fitted several groups.
/// `traces` has one for each rank, or one that all follow.
pub(super) fn place(traces: &mut [(usize, ExecutionTrace)], ranks: usize) -> Result<usize> {
    let is_from_anyone = |call: &Call| call.name.contains("any_source");
    if let Some((rank, _)) = traces.iter().find(|(_, it)| it.calls.iter().any(is_from_anyone)) {
        refuse!(
            "rank {rank} receives from any source, and its execution trace does not say who \
             sent; name the source in that recv, and record again"
        );
    }
    let groups: Vec<_> = traces.iter().map(|(_, trace)| listed_groups(trace, ranks)).collect();
    if groups.iter().flat_map(BTreeMap::keys).all(|members| members.len() == ranks) {
        return Ok(0);
    }
    let is_shared = traces.len() < ranks;
    let made: Vec<HashSet<Signature>> = traces
        .iter()
        .map(|(_, trace)| trace.calls.iter().filter_map(signature).collect())
        .collect();
    // Each rank's unplaced collectives, the first last, with their indices and candidates.
    let mut waiting = vec![Vec::new(); traces.len()];
    let (mut placed, mut guessed) = (Vec::new(), vec![0; traces.len()]);
    for (at, (rank, trace)) in traces.iter().enumerate() {
        for (index, call) in trace.calls.iter().enumerate().rev() {
            let Some(own) =
                signature(call).filter(|_| call.group.is_none() && call.layout.is_none())
            else {
                continue;
            };
            let is_answered = |members: &[usize]| {
                let answers = answers(own, members, *rank);
                is_shared
                    || answers
                        .iter()
                        .all(|(other, it)| made.get(*other).is_some_and(|made| made.contains(it)))
            };
            let named =
                trace.groups.iter().find(|group| Some(text(&group.pg_name)) == call.named_group);
            let mut candidates: Vec<_> = (groups[at].iter())
                .filter(|(members, _)| named.is_none_or(|group| **members == group.members(ranks)))
                .filter(|(members, _)| suits(call, members, *rank) && is_answered(members))
                .map(|(members, name)| Candidate { members, name })
                .collect();
            candidates.sort_by_key(|group| std::cmp::Reverse(group.members.len()));
            let Some(&largest) = candidates.first() else { return cannot_place(*rank, call) };
            guessed[at] += usize::from(candidates.len() > 1);
            // A message need not block, so the order of calls says nothing about it.
            if is_shared || matches!(own.0, Collective::Send | Collective::Recv) {
                placed.push((at, index, largest.name));
            } else {
                waiting[at].push((index, own, candidates));
            }
        }
    }

    // A collective is made when it is the next of every member of a group. Guesses come last.
    let mut may_guess = false;
    while let Some(stuck) = waiting.iter().position(|calls| !calls.is_empty()) {
        let before = placed.len();
        for rank in 0..waiting.len() {
            let Some((_, own, candidates)) = waiting[rank].last() else { continue };
            let is_next = |group: &&Candidate<'_>| {
                let next = |&member: &usize| waiting[member].last();
                (group.members.iter().map(next)).all(|next| {
                    next.is_some_and(|(_, other, fits)| other == own && fits.contains(group))
                })
            };
            if candidates.len() > 1 && !may_guess {
                continue;
            }
            if let Some(&group) = candidates.iter().find(is_next) {
                for &member in group.members {
                    placed.extend(waiting[member].pop().map(|call| (member, call.0, group.name)));
                }
                may_guess = false;
            }
        }
        if placed.len() == before && std::mem::replace(&mut may_guess, true) {
            let (index, ..) = waiting[stuck][waiting[stuck].len() - 1];
            return cannot_place(stuck, &traces[stuck].1.calls[index]);
        }
    }
    for (at, index, name) in placed {
        traces[at].1.calls[index].group = Some(name.into());
    }
    Ok(guessed.into_iter().max().unwrap_or(0))
}

fn cannot_place<T>(rank: usize, call: &Call) -> Result<T> {
    refuse!(
        "the execution traces do not say which group makes each call, and rank {rank}'s {:.40} \
         fits none of those that they list; replay the job's profiler traces instead",
        call.name
    )
}

/// The name of each set of members. Of several groups with the same members, the first stands for all.
fn listed_groups(trace: &ExecutionTrace, ranks: usize) -> BTreeMap<Vec<usize>, String> {
    trace.groups.iter().rev().map(|group| (group.members(ranks), text(&group.pg_name))).collect()
}

fn signature(call: &Call) -> Option<Signature> {
    let (collective, [input, output]) = (call.collective()?, call.sizes);
    let size = match collective {
        Collective::AllToAll | Collective::Barrier => 0,
        Collective::Gather => input,
        Collective::Scatter => output,
        _ => input.max(output),
    };
    Some((collective, call.dtype, size, call.rank))
}

/// The ranks that must match a call of `rank` in this group, and the call that each must make.
fn answers(own: Signature, members: &[usize], rank: usize) -> Vec<(usize, Signature)> {
    let (collective, dtype, size, peer) = own;
    let answer = match collective {
        Collective::Send => Collective::Recv,
        Collective::Recv => Collective::Send,
        _ => return members.iter().map(|&member| (member, own)).collect(),
    };
    let position = members.iter().position(|&member| member == rank);
    peer.map(|peer| (members[peer], (answer, dtype, size, position))).into_iter().collect()
}

/// Whether the call's own arguments allow a group of these members.
fn suits(call: &Call, members: &[usize], rank: usize) -> bool {
    let ([input, output], size) = (call.sizes, members.len());
    // Only the root of a gather or scatter has the whole buffer.
    let has_chunks =
        |whole: u64, chunk: u64| whole == 0 || chunk.saturating_mul(size as u64) == whole;
    call.rank.is_none_or(|root| root < size)
        && match call.collective() {
            Some(Collective::AllGather | Collective::Gather) => has_chunks(output, input),
            Some(Collective::ReduceScatter | Collective::Scatter) if call.parts > 1 => {
                call.parts == size
            }
            Some(Collective::ReduceScatter | Collective::Scatter) => has_chunks(input, output),
            Some(Collective::AllToAll) => [0, size].contains(&call.splits[0].len()),
            Some(Collective::Send | Collective::Recv) => {
                call.rank.is_some_and(|peer| members[peer] != rank)
            }
            _ => true,
        }
}
