//! The groups of kernels that name none.
//!
//! Each stream serves one group, whose ranks make the same calls and leave each of them together. The
//! ranks of other groups may make the same calls at about the same time, but their ends wander apart.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankwise_trace::Nanos;
use rustc_hash::FxHashMap;

use super::job::{GroupId, Job};
use super::known::Source;
use super::{Unnamed, sampled_members};
use crate::across::calls::{Lane, agree};
use crate::across::matching::likeness;
use crate::vocabulary::Library;

/// Ends wander by this much even within a group.
const LEAST_WANDER: Nanos = Nanos::from_micros(5);
/// One rank of a group can leave all its calls this long after another.
const STEADY_LAG: Nanos = Nanos::from_micros(200);

/// What the calls with a known group or peer say of the job.
pub(super) struct Links {
    /// The places of each named group's ranks.
    pub(super) named: Vec<Vec<usize>>,
    pub(super) has_messages: bool,
    /// For each rank, the ranks that it exchanges messages with, and what brings their clocks to its own.
    pub(super) offsets: Vec<Vec<(usize, Nanos)>>,
    /// By place, the group of each stream that carries messages.
    pub(super) groups: BTreeMap<(usize, Library, Lane), GroupId>,
}

impl Links {
    /// Batches of messages run on their group's stream, so its collectives are that group's too.
    fn group_of(&self, place: usize, stream: &Unnamed) -> Option<GroupId> {
        self.groups.get(&(place, stream.library, stream.lane)).copied()
    }
}

/// How readily a group is given up for a smaller one.
#[derive(Clone, Copy)]
struct Policy {
    /// A group is ruled out if its ends wander this many times as much as another's.
    ratio: i64,
    allows_guesses: bool,
}

/// Ranks on one host end closer together than those of a group that spans hosts. If the first policy
/// mistakes that for groups, the job falls apart, and the next is tried.
const POLICIES: [Policy; 3] = [
    Policy { ratio: 3, allows_guesses: true },
    Policy { ratio: 20, allows_guesses: true },
    Policy { ratio: i64::MAX, allows_guesses: false },
];

/// The group of each rank's streams, in one list, with a number that is the same for the streams that
/// make the same calls. Also returns whether there was a choice.
pub(super) fn groups(
    job: &Job,
    lanes: &[Vec<Unnamed>],
    links: &Links,
) -> (Vec<(Option<GroupId>, usize)>, bool) {
    let mut attempts = POLICIES.into_iter().map(|policy| Sorting::new(job, lanes, links, policy));
    let first = attempts.next().expect("there are policies");
    let is_settled = links.has_messages || !first.had_choice || first.connects_the_job();
    let sorting =
        if is_settled { first } else { attempts.find(Sorting::connects_the_job).unwrap_or(first) };

    let claims = sorting.claim_of.iter().flatten().flatten();
    let groups: Vec<_> = claims.map(|&claim| (sorting.claims[claim].group, claim)).collect();
    // Without a list of groups, the whole job is the usual one.
    let is_guessed =
        groups.iter().any(|(id, _)| id.is_some_and(|id| job[id].source == Source::Guess));
    let is_listed = groups.iter().any(|(id, _)| id.is_some_and(|id| job[id].source != Source::Job));
    (groups, is_guessed || sorting.had_choice && is_listed)
}

/// One stream on each rank of a group.
struct Claim {
    group: Option<GroupId>,
    /// The place and index of the stream that the others were compared with.
    first: (usize, usize),
}

struct Sorting<'a> {
    job: &'a Job<'a>,
    lanes: &'a [Vec<Unnamed>],
    links: &'a Links,
    policy: Policy,
    claims: Vec<Claim>,
    /// By place and stream.
    claim_of: Vec<Vec<Option<usize>>>,
    /// For each rank, the claims of its groups for which it had no stream with the same calls.
    lacking: Vec<Vec<usize>>,
    had_choice: bool,
}

impl<'a> Sorting<'a> {
    fn new(job: &'a Job, lanes: &'a [Vec<Unnamed>], links: &'a Links, policy: Policy) -> Self {
        let mut sorting = Self {
            job,
            lanes,
            links,
            policy,
            claims: Vec::new(),
            claim_of: lanes.iter().map(|lanes| vec![None; lanes.len()]).collect(),
            lacking: vec![Vec::new(); lanes.len()],
            had_choice: false,
        };
        let streams =
            |(place, lanes): (usize, &Vec<_>)| (0..lanes.len()).map(move |index| (place, index));
        let mut order: Vec<_> = lanes.iter().enumerate().flat_map(streams).collect();
        // The streams with most calls give the best evidence, and then leave less choice for the others.
        order.sort_by_key(|&(place, index)| Reverse(lanes[place][index].calls.len()));
        for (place, index) in order {
            if sorting.claim_of[place][index].is_none() {
                sorting.settle(place, index);
            }
        }
        sorting
    }

    fn settle(&mut self, place: usize, index: usize) {
        let (job, own) = (self.job, &self.lanes[place][index]);
        if let Some(id) = self.links.group_of(place, own) {
            return self.claim(Some(id), place, index);
        }
        let is_allowed = |&id: &GroupId| {
            (self.policy.allows_guesses || job[id].source != Source::Guess)
                && agree(job[id].size, own.stated_size())
        };
        let mut candidates: Vec<_> = job.serving(place, own.library).filter(is_allowed).collect();
        candidates.sort_by_key(|&id| Reverse(job[id].size));
        self.had_choice |= candidates.iter().any(|&id| job[id].size != job[candidates[0]].size);

        // A trace that has lost many events is like no other, but its group's stream is still wanting.
        let is_alike = |&claim: &usize| {
            let (other_place, other_index) = self.claims[claim].first;
            let other = &self.lanes[other_place][other_index];
            other.library == own.library && agree(other.stated_size(), own.stated_size())
        };
        let wanting = self.lacking[place].iter().position(is_alike);
        let shown = self.shown_group(place, own, &candidates);
        let is_guess = shown.is_none_or(|id| job[id].source == Source::Guess);
        if let Some(wanting) = wanting.filter(|_| is_guess) {
            self.claim_of[place][index] = Some(self.lacking[place].remove(wanting));
            return;
        }

        let stated = || candidates.iter().copied().filter(|&id| job[id].source != Source::Guess);
        let untraced = || {
            let is_alone = |&id: &GroupId| job.places(id).len() == 1 && job[id].size > Some(1);
            stated().filter(is_alone).find(|&id| !self.is_claimed(place, own, id))
        };
        let has_others = job.ranks.len() > 1;
        let is_reused =
            shown.is_none_or(|id| job[id].size < job.world_size && self.is_claimed(place, own, id));
        let group = untraced().filter(|_| has_others && is_reused).or(shown).or(stated().next());
        self.claim(group, place, index);
    }

    /// The largest of `candidates` whose ranks leave these calls together.
    fn shown_group(&self, place: usize, own: &Unnamed, candidates: &[GroupId]) -> Option<GroupId> {
        let job = self.job;
        let mut asked = FxHashMap::default();
        let mut wander_of = |id: GroupId| {
            let peers = self.links.offsets[place].iter().map(|&(other, _)| other);
            let peers = peers.filter(|&other| job[id].position(job.ranks[other].number).is_some());
            let mut others = sampled_members(job, id, place).into_iter().chain(peers).peekable();
            others.peek()?;
            others.try_fold(Nanos::ZERO, |most, other| {
                let found =
                    *asked.entry(other).or_insert_with(|| self.counterpart(place, own, other));
                Some(most.max(found?.1))
            })
        };
        let mut shown: Vec<(GroupId, Nanos)> =
            candidates.iter().filter_map(|&id| Some((id, wander_of(id)?))).collect();
        let contains = |outer: GroupId, inner: GroupId| {
            job[inner].ranks.iter().all(|&rank| job[outer].position(rank).is_some())
        };
        if self.lanes[place].len() > 1 || self.links.has_messages {
            // The ranks that would tell two groups apart may have no trace. This job has several kinds
            // of parallelism, so the smaller is the likelier.
            let all = shown.clone();
            shown.retain(|&(id, _)| {
                !all.iter().any(|&(other, _)| {
                    job[other].source == Source::Config
                        && job[other].size < job[id].size
                        && job.places(other).len() == job.places(id).len()
                        && contains(id, other)
                })
            });
        }

        let (claimed, free): (Vec<_>, Vec<_>) =
            shown.into_iter().partition(|&(id, _)| self.is_claimed(place, own, id));
        let first_choice = if free.is_empty() { &claimed } else { &free };
        let &(closest, least) = first_choice.iter().min_by_key(|&&(_, wander)| wander)?;
        let is_close = |wander: Nanos| wander.0 / self.policy.ratio <= least.max(LEAST_WANDER).0;
        // Each part of a group fits at least as well as the whole. A larger group that only crosses the
        // closest is one of copies that keep step.
        let is_around = |&&(id, wander): &&(GroupId, Nanos)| {
            is_close(wander) && contains(id, closest) && !self.is_refuted(place, own, id)
        };
        let chosen = first_choice.iter().find(is_around).map_or(closest, |&(id, _)| id);
        // A group can have several streams, and then every part of it seems to be a group too.
        let is_whole = |&&(id, wander): &&(GroupId, Nanos)| {
            let is_job = job[id].size == job.world_size && job[chosen].source == Source::Guess;
            job[id].size > job[chosen].size && (is_close(wander) || is_job) && contains(id, chosen)
        };
        Some(claimed.iter().find(is_whole).map_or(chosen, |&(id, _)| id))
    }

    /// Whether some rank of the group makes as many calls as `own`, but at other times. Copies of a model
    /// can keep step so well that only the one with a slow device shows them to be apart.
    fn is_refuted(&self, place: usize, own: &Unnamed, id: GroupId) -> bool {
        self.job.places(id).iter().filter(|&&other| other != place).any(|&other| {
            self.free_streams(place, own, other)
                .any(|(_, lane)| lane.calls.len() == own.calls.len())
                && self.counterpart(place, own, other).is_none()
        })
    }

    /// The streams of another rank that may still be given to the group of `own`.
    fn free_streams(
        &self,
        place: usize,
        own: &Unnamed,
        other: usize,
    ) -> impl Iterator<Item = (usize, &Unnamed)> {
        self.lanes[other].iter().enumerate().filter(move |&(index, lane)| {
            self.claim_of[other][index].is_none()
                && lane.library == own.library
                && self.links.group_of(other, lane) == self.links.group_of(place, own)
        })
    }

    /// The free stream of another rank whose calls are most like `own`, and how far their ends wander.
    fn counterpart(&self, place: usize, own: &Unnamed, other: usize) -> Option<(usize, Nanos)> {
        let by_messages = self.links.offsets[place].iter().find(|&&(peer, _)| peer == other);
        let on_one_host = self.job.share_a_host(place, other).then_some(Nanos::ZERO);
        let known_offset = by_messages.map(|&(_, offset)| offset).or(on_one_host);
        let compared = self.free_streams(place, own, other).filter_map(|(index, lane)| {
            let alike = likeness(&own.calls, &lane.calls)?;
            let lag = known_offset.map(|known| Nanos((alike.offset - known).0.saturating_abs()));
            let wander = alike.wander.max(lag.unwrap_or_default() - STEADY_LAG);
            Some((wander.max(LEAST_WANDER), lane.lane != own.lane, index, wander))
        });
        compared.min().map(|(_, _, index, wander)| (index, wander))
    }

    fn is_claimed(&self, place: usize, own: &Unnamed, id: GroupId) -> bool {
        self.claim_of[place].iter().zip(&self.lanes[place]).any(|(claim, lane)| {
            lane.library == own.library
                && claim.is_some_and(|claim| self.claims[claim].group == Some(id))
        })
    }

    /// Gives a stream to `group`, and with it the like one of each other member.
    fn claim(&mut self, group: Option<GroupId>, place: usize, index: usize) {
        let (claim, own) = (self.claims.len(), &self.lanes[place][index]);
        self.claims.push(Claim { group, first: (place, index) });
        self.claim_of[place][index] = Some(claim);
        // Of a group that nothing lists, only the size is known. Frameworks mostly give it neighbours.
        let size = own.stated_size().unwrap_or(u32::MAX);
        let block = |other: &usize| self.job.ranks[*other].number / size;
        let others = match group {
            Some(id) => self.job.places(id).to_vec(),
            None => (0..self.lanes.len()).filter(|other| block(other) == block(&place)).collect(),
        };
        for other in others.into_iter().filter(|&other| other != place) {
            match self.counterpart(place, own, other) {
                Some((index, _)) => self.claim_of[other][index] = Some(claim),
                None => self.lacking[other].push(claim),
            }
        }
    }

    /// Whether calls lead from every rank that makes some to every other.
    fn connects_the_job(&self) -> bool {
        let mut groups = self.links.named.clone();
        let first_claim = groups.len();
        groups.resize(first_claim + self.claims.len(), Vec::new());
        for (place, claims) in self.claim_of.iter().enumerate() {
            claims.iter().flatten().for_each(|&claim| groups[first_claim + claim].push(place));
        }
        let mut groups_of = vec![Vec::new(); self.lanes.len()];
        for (group, places) in groups.iter().enumerate() {
            places.iter().for_each(|&place| groups_of[place].push(group));
        }
        let mut reached = std::mem::take(&mut groups[0]);
        while let Some(place) = reached.pop() {
            groups_of[place].drain(..).for_each(|group| reached.append(&mut groups[group]));
        }
        groups.iter().all(Vec::is_empty)
    }
}
