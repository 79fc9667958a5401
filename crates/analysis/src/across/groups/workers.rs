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

/// The groups that each lane may serve, the likeliest first, by the lane's place and index.
type Candidates = Vec<Vec<Vec<GroupId>>>;

/// The group of each of the ranks' lanes in turn, and whether there was a choice.
pub(super) fn groups(job: &Job, lanes: &[Vec<Unnamed>]) -> Vec<(Option<GroupId>, bool)> {
    let of_rank = |(place, own): (usize, &Vec<Unnamed>)| {
        (0..own.len()).map(|index| candidates(job, own, place, index)).collect()
    };
    let candidates: Candidates = lanes.iter().enumerate().map(of_rank).collect();
    let search = Search { job, lanes, settled: settled(job, lanes, &candidates) };
    let mut groups = Vec::new();
    for (place, of_rank) in candidates.iter().enumerate() {
        for (index, ids) in of_rank.iter().enumerate() {
            let shown = |trusts_hosts: bool| {
                ids.iter().copied().find(|&id| search.is_confirmed(place, index, id, trusts_hosts))
            };
            let group =
                search.settled[place][index].or_else(|| shown(true)).or_else(|| shown(false));
            groups.push((group.or(ids.first().copied()), ids.len() > 1));
        }
    }
    groups
}

fn candidates(job: &Job, lanes: &[Unnamed], place: usize, index: usize) -> Vec<GroupId> {
    let own = &lanes[index];
    let is_stated = |&id: &GroupId| job[id].source != Source::Guess;
    let mut candidates: Vec<GroupId> = job.serving(place, own.library).filter(is_stated).collect();
    let fits = |&id: &GroupId| agree(job[id].size, own.stated_size());
    if own.lane == Lane::Caller {
        return Vec::from_iter(candidates.into_iter().find(fits));
    }

    let is_worker = |lane: &&Unnamed| matches!(lane.lane, Lane::Worker { .. });
    let workers = lanes.iter().filter(is_worker).count();
    let unused = candidates.len().checked_sub(workers);
    if let Some(unused) = unused {
        // Threads are numbered in the order in which their groups were made, which leaves only as
        // much choice as there are groups without calls.
        let first = lanes[..index].iter().filter(is_worker).count();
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
    candidates
}

/// The group of each lane that has no choice, or that alone can have made the calls of such a lane
/// on another rank. Otherwise groups that run at the same time could pass for a larger one.
fn settled(job: &Job, lanes: &[Vec<Unnamed>], ids: &Candidates) -> Vec<Vec<Option<GroupId>>> {
    let only = |ids: &Vec<GroupId>| ids.first().copied().filter(|_| ids.len() == 1);
    let mut settled: Vec<Vec<_>> = ids.iter().map(|ids| ids.iter().map(only).collect()).collect();
    for (place, own) in lanes.iter().enumerate() {
        for (lane, own_ids) in own.iter().zip(&ids[place]) {
            let (Some(id), Lane::Worker { .. }) = (only(own_ids), lane.lane) else { continue };
            for other in sampled_members(job, id, place) {
                if settled[other].contains(&Some(id)) {
                    continue;
                }
                let mut serving = (0..lanes[other].len()).filter(|&index| {
                    settled[other][index].is_none()
                        && ids[other][index].contains(&id)
                        && are_same(job, (place, lane), (other, &lanes[other][index]), true)
                });
                if let (Some(index), None) = (serving.next(), serving.next()) {
                    settled[other][index] = Some(id);
                }
            }
        }
    }
    settled
}

struct Search<'a> {
    job: &'a Job<'a>,
    lanes: &'a [Vec<Unnamed>],
    settled: Vec<Vec<Option<GroupId>>>,
}

impl Search<'_> {
    /// Whether the group's ranks made the calls of a rank's lane, all at the same time.
    fn is_confirmed(&self, place: usize, index: usize, id: GroupId, trusts_hosts: bool) -> bool {
        let job = self.job;
        // Each is compared with all the others, so that every rank of the group comes to the same answer.
        let mut found = vec![(place, &self.lanes[place][index])];
        sampled_members(job, id, place).into_iter().all(|other| {
            let same = (self.lanes[other].iter().zip(&self.settled[other]))
                .filter(|(_, settled)| settled.is_none_or(|it| job[it].ranks == job[id].ranks))
                .map(|(lane, _)| (other, lane))
                .find(|&lane| found.iter().all(|&known| are_same(job, known, lane, trusts_hosts)));
            found.extend(same);
            same.is_some()
        })
    }
}

/// Whether two lanes, each with its rank's place, made the same calls at the same time.
fn are_same(
    job: &Job,
    (a, of_a): (usize, &Unnamed),
    (b, of_b): (usize, &Unnamed),
    trusts_hosts: bool,
) -> bool {
    // On one clock, the calls of another stage or copy cannot pass for these at an offset.
    let is_apart = |(a, b): (&RankCall, &RankCall)| {
        a.request.synchronises() && a.span.start.max(b.span.start) > a.span.end.min(b.span.end)
    };
    let apart = || of_a.calls.iter().zip(&of_b.calls).filter(|&pair| is_apart(pair)).count();
    let has_one_clock = trusts_hosts && job.share_a_host(a, b);
    offset_if_same(&of_a.calls, &of_b.calls).is_some()
        && !(has_one_clock && apart() > of_a.calls.len() / 20)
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
