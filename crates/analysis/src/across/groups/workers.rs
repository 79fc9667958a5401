//! The groups of calls that the host carries out without naming one, as Gloo does.
//!
//! Each of Gloo's groups has two worker threads to itself, which are made when the group is.

use std::cmp::Reverse;

use super::job::{GroupId, Job};
use super::known::Source;
use super::{Unnamed, sampled_members};
use crate::across::calls::{Lane, RankCall, agree};
use crate::across::matching::offset_if_same;
use crate::vocabulary::Library;

/// The group of one of a rank's lanes, and whether there was a choice.
pub(super) fn group_of(
    job: &Job,
    lanes: &[Vec<Unnamed>],
    place: usize,
    index: usize,
) -> (Option<GroupId>, bool) {
    let own = &lanes[place][index];
    let is_stated = |&id: &GroupId| job[id].source != Source::Guess;
    let mut candidates: Vec<GroupId> = job.serving(place, own.library).filter(is_stated).collect();
    let fits = |&id: &GroupId| agree(job[id].size, own.stated_size());
    if own.lane == Lane::Caller {
        return (candidates.into_iter().find(fits), false);
    }

    let is_worker = |lane: &&Unnamed| matches!(lane.lane, Lane::Worker { .. });
    let workers = lanes[place].iter().filter(is_worker).count();
    let unused = candidates.len().checked_sub(workers);
    if let Some(unused) = unused {
        // Threads are numbered in the order in which their groups were made, which leaves only as
        // much choice as there are groups without calls.
        let first = lanes[place][..index].iter().filter(is_worker).count();
        candidates = candidates.drain(first..=first + unused).collect();
    }
    // A device mesh uses all its groups but the default one, which comes first.
    if unused == Some(1) && workers > 1 {
        candidates.reverse();
    } else {
        candidates.sort_by_key(|&id| Reverse(job[id].size));
    }
    candidates.retain(fits);
    candidates.dedup_by(|a, b| job[*a].ranks == job[*b].ranks);

    let shown = |trusts_hosts: bool| {
        candidates.iter().find(|&&id| is_confirmed(job, lanes, (place, own), id, trusts_hosts))
    };
    let group = shown(true).or_else(|| shown(false)).or(candidates.first());
    (group.copied(), candidates.len() > 1)
}

/// Whether the group's ranks made the calls of a rank's lane, all at the same time.
fn is_confirmed(
    job: &Job,
    lanes: &[Vec<Unnamed>],
    own: (usize, &Unnamed),
    id: GroupId,
    trusts_hosts: bool,
) -> bool {
    let are_same = |(a, of_a): (usize, &Unnamed), (b, of_b): (usize, &Unnamed)| {
        // On one clock, the calls of another stage or copy cannot pass for these at an offset.
        let is_apart = |(a, b): (&RankCall, &RankCall)| {
            a.request.synchronises() && a.span.start.max(b.span.start) > a.span.end.min(b.span.end)
        };
        let apart = || of_a.calls.iter().zip(&of_b.calls).filter(|&pair| is_apart(pair)).count();
        let has_one_clock = trusts_hosts && job.share_a_host(a, b);
        offset_if_same(&of_a.calls, &of_b.calls).is_some()
            && !(has_one_clock && apart() > of_a.calls.len() / 20)
    };
    // Each is compared with all the others, so that every rank of the group comes to the same answer.
    let mut found = vec![own];
    sampled_members(job, id, own.0).into_iter().all(|other| {
        let mut of_other = lanes[other].iter().map(|lane| (other, lane));
        let same = of_other.find(|&lane| found.iter().all(|&known| are_same(known, lane)));
        found.extend(same);
        same.is_some()
    })
}

/// Joins the lanes of each Gloo group's two worker threads, which are made one right after the other.
pub(super) fn pair(lanes: Vec<Unnamed>) -> Vec<Unnamed> {
    let tid = |lane: &Unnamed| match lane.lane {
        Lane::Worker { tid } if lane.library == Library::Gloo => Some(tid),
        _ => None,
    };
    let (workers, mut lanes): (Vec<_>, Vec<_>) =
        lanes.into_iter().partition(|lane| tid(lane).is_some());
    // Idle workers take turns, so only a group with a single call shows one thread. Of an odd number,
    // that is the one without which the others lie closest together.
    let tids: Vec<i64> = workers.iter().filter_map(tid).collect();
    let distance = |tids: &[i64]| {
        tids.chunks_exact(2).map(|pair| u128::from(pair[1].abs_diff(pair[0]))).sum::<u128>()
    };
    let singles = (0..tids.len()).step_by(2).filter(|_| tids.len() % 2 == 1);
    let single = singles.min_by_key(|&index| {
        (workers[index].calls.len() > 1, distance(&tids[..index]) + distance(&tids[index + 1..]))
    });
    let mut workers = workers.into_iter().enumerate();
    while let Some((index, mut lane)) = workers.next() {
        if Some(index) != single
            && let Some((_, partner)) = workers.next()
        {
            lane.calls.extend(partner.calls);
            lane.calls.sort_by_key(|call| call.queued);
        }
        lanes.push(lane);
    }
    lanes
}
