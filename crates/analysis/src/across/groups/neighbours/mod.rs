//! The peers of messages that give none, as in traces without `record_shapes`.
//!
//! Pipelines and rings send only to the ranks next to their own in the group. A send and its receive run at
//! the same time, and mostly end together.

mod chain;
mod pairing;

use std::collections::BTreeMap;

use chain::{Chain, Route, Routes};
use rankwise_trace::{Nanos, Span};
use rustc_hash::FxHashMap;

use super::job::{GroupId, Job};
use super::known::Source;
use super::peers::Message;
use crate::across::GroupRole;
use crate::across::calls::{Lane, agree};
use crate::across::statistics::sorted;
use crate::vocabulary::{Library, group_role};

/// How many of a rank's messages are used to estimate the offset between two clocks.
const SAMPLED_MESSAGES: usize = 96;
/// Among how many of two ranks' first messages one is sought that they share.
const FIRST_MESSAGES: usize = 6;
/// How many places to either side of where a message is expected its other end is looked for.
const REACH: usize = 4;
/// Ends further apart than this are no better than no partner at all.
const FAR: Nanos = Nanos::from_micros(10_000);
/// Groups whose misfits differ by less than this fit alike.
const SAME_MISFIT: f64 = 0.3;
/// Trying every group takes time in proportion to the job, so it is done only for so many pools.
const MOST_SEARCHES: usize = 16;

/// One end of a message without a peer.
#[derive(Clone, Copy)]
struct End {
    /// Its place among its rank's messages.
    index: usize,
    span: Span,
    elements: Option<u64>,
}

/// Those of a rank's messages that lack a peer and are in one group. Both lists are in order of end.
struct Pool {
    place: usize,
    library: Library,
    group: Option<GroupId>,
    is_on_host: bool,
    sends: Vec<End>,
    receives: Vec<End>,
}

/// Gives peers to the messages that lack one, and returns whether it could for any.
pub(super) fn find(job: &Job, messages: &mut [Vec<Message>]) -> bool {
    let (mut search, mut is_inferred) = (Search::new(job, messages), false);
    for pool in 0..search.pools.len() {
        if search.is_done[pool] {
            continue;
        }
        let named = search.pools[pool].group;
        let found = match named {
            Some(id) => Some((id, search.routes(pool, id))),
            None => search.likeliest_group(pool),
        };
        let Some((id, routes)) = found else { continue };
        let members = search.members(pool, id);
        for Route { position, end, peer, .. } in
            routes.map(|found| found.routes).unwrap_or_default()
        {
            let Some(member) = members[position] else { continue };
            let message = &mut messages[search.pools[member].place][end.index];
            (message.peer, message.group) = (Some(job[id].ranks[peer]), Some(id));
            is_inferred = true;
        }
        members.into_iter().flatten().for_each(|member| search.is_done[member] = true);
    }
    is_inferred
}

struct Search<'a> {
    job: &'a Job<'a>,
    /// In order of place.
    pools: Vec<Pool>,
    is_done: Vec<bool>,
    /// For two pools, what brings the second's clock to the first's.
    offsets: FxHashMap<(usize, usize), Nanos>,
    searches_left: usize,
    /// The layout of the groups that were chosen so far, and their misfit.
    layouts: Vec<(Layout, f64)>,
}

/// A group's size, and the distance between its first two ranks.
type Layout = (usize, u32);

impl<'a> Search<'a> {
    fn new(job: &'a Job, messages: &[Vec<Message>]) -> Self {
        let mut pools = BTreeMap::new();
        for (place, messages) in messages.iter().enumerate() {
            let open = |(_, message): &(usize, &Message)| {
                message.peer.is_none() && message.call.is_timed()
            };
            for (index, message) in messages.iter().enumerate().filter(open) {
                let (request, group) = (&message.call.request, message.group);
                let library = request.library;
                // Each of NCCL's groups has a stream of its own. Other libraries have one for each direction.
                let lane =
                    Some(request.lane).filter(|_| group.is_none() && library == Library::Nccl);
                let pool = pools.entry((place, library, group, lane)).or_insert_with(|| Pool {
                    place,
                    library,
                    group,
                    is_on_host: !matches!(request.lane, Lane::Stream { .. }),
                    sends: Vec::new(),
                    receives: Vec::new(),
                });
                let ends = if message.is_send() { &mut pool.sends } else { &mut pool.receives };
                // Gloo opens its span only once the message is on its way.
                let span = Span { start: message.call.queued, ..message.call.span };
                ends.push(End { index, span, elements: request.input });
            }
        }
        let mut pools: Vec<Pool> = pools.into_values().collect();
        for pool in &mut pools {
            pool.sends.sort_by_key(|end| end.span.end);
            pool.receives.sort_by_key(|end| end.span.end);
        }
        let is_done = vec![false; pools.len()];
        Self {
            job,
            pools,
            is_done,
            offsets: FxHashMap::default(),
            searches_left: MOST_SEARCHES,
            layouts: Vec::new(),
        }
    }

    /// The pool of `rank` that is most like this one.
    fn counterpart(&self, pool: usize, rank: u32) -> Option<usize> {
        let (own, place) = (&self.pools[pool], self.job.place(rank)?);
        if place == own.place {
            return Some(pool);
        }
        let first = self.pools.partition_point(|other| other.place < place);
        let of_rank =
            (first..self.pools.len()).take_while(|&other| self.pools[other].place == place);
        let is_alike = |&other: &usize| {
            let Pool { library, group, .. } = self.pools[other];
            !self.is_done[other] && (library, group) == (own.library, own.group)
        };
        of_rank.filter(is_alike).min_by_key(|&other| {
            let other = &self.pools[other];
            let has_other_sizes = !agree(own.first_size(), other.first_size());
            (has_other_sizes, 8 * own.len().max(other.len()) / own.len().min(other.len()))
        })
    }

    /// The pool like this one at each position of a group.
    fn members(&self, pool: usize, id: GroupId) -> Vec<Option<usize>> {
        self.job[id].ranks.iter().map(|&rank| self.counterpart(pool, rank)).collect()
    }

    /// The peers of the messages of this pool and its like, if they can be those of this group.
    fn routes(&mut self, pool: usize, id: GroupId) -> Option<Routes> {
        let members = self.members(pool, id);
        let is_silent = |(&rank, member): (&u32, &Option<usize>)| {
            member.is_none() && self.job.place(rank).is_some()
        };
        if self.pools[pool].group.is_none()
            && self.job[id].ranks.iter().zip(&members).any(is_silent)
        {
            return None;
        }
        let offset = |(a, b): (&Option<usize>, &Option<usize>)| {
            let (own, other) = (&self.pools[(*a)?], &self.pools[(*b)?]);
            let has_one_clock = own.is_on_host || self.job.share_a_host(own.place, other.place);
            let estimate = || if has_one_clock { Nanos::ZERO } else { own.offset_of(other) };
            Some(*self.offsets.entry(((*a)?, (*b)?)).or_insert_with(estimate))
        };
        let offsets: Vec<_> =
            members.iter().zip(members.iter().cycle().skip(1)).map(offset).collect();
        let pools: Vec<_> = members.iter().map(|member| Some(&self.pools[(*member)?])).collect();
        Chain { pools, offsets }.routes()
    }

    /// The smallest of the groups in which neighbours' messages fit best.
    fn likeliest_group(&mut self, pool: usize) -> Option<(GroupId, Option<Routes>)> {
        let (job, Pool { place, library, .. }) = (self.job, &self.pools[pool]);
        let mut candidates: Vec<_> =
            job.serving(*place, *library).filter(|&id| job.places(id).len() > 1).collect();
        // Groups that say what they are for settle which of them pass messages.
        let role = |id: GroupId| group_role(job[id].description.as_deref()?).flatten();
        let passes_messages =
            |id: &GroupId| matches!(role(*id), Some(GroupRole::Pipeline | GroupRole::Context));
        if candidates.iter().any(|&id| role(id) == Some(GroupRole::Pipeline)) {
            candidates.retain(passes_messages);
        }
        candidates.sort_by_key(|&id| (job[id].size, job[id].source == Source::Guess));
        let layout = |id: GroupId| match job[id].ranks[..] {
            [first, second, ..] => (job[id].ranks.len(), first.abs_diff(second)),
            _ => (0, 0),
        };
        // The groups of one kind are laid out alike, which saves trying all the others for each.
        for (known, usual) in self.layouts.clone() {
            if let Some(&id) = candidates.iter().find(|&&id| layout(id) == known)
                && let Some(routes) = self.routes(pool, id)
                && (routes.misfit <= usual + SAME_MISFIT || self.searches_left == 0)
            {
                return Some((id, Some(routes)));
            }
        }
        self.searches_left = self.searches_left.checked_sub(1)?;
        let found: Vec<_> =
            candidates.into_iter().filter_map(|id| Some((id, self.routes(pool, id)?))).collect();
        let least = found.iter().map(|(_, routes)| routes.misfit).fold(f64::MAX, f64::min);
        let (id, routes) =
            found.into_iter().find(|(_, routes)| routes.misfit <= least + SAME_MISFIT)?;
        self.layouts.retain(|&(known, _)| known != layout(id));
        self.layouts.push((layout(id), routes.misfit));
        Some((id, Some(routes)))
    }
}

impl Pool {
    fn len(&self) -> usize {
        self.sends.len() + self.receives.len()
    }

    fn first_size(&self) -> Option<u64> {
        self.sends.first().or(self.receives.first())?.elements
    }

    fn ends(&self, are_sends: bool) -> &[End] {
        if are_sends { &self.sends } else { &self.receives }
    }

    /// Some of its messages from all over the recording, and whether each is a send.
    fn samples(&self) -> impl Iterator<Item = (&End, bool)> {
        // An odd step does not keep meeting the same one of two neighbours that take turns.
        let step = self.len().div_ceil(SAMPLED_MESSAGES) | 1;
        let of = move |are_sends| {
            self.ends(are_sends).iter().step_by(step).map(move |end| (end, are_sends))
        };
        of(true).chain(of(false))
    }

    /// The ends that could be of one message with `end`, which is on this pool's clock and a send or not.
    /// Each comes with its place in its list, and with how far the two are from ending together.
    fn partners(&self, end: End, is_send: bool) -> impl Iterator<Item = (usize, Nanos)> {
        let others = self.ends(!is_send);
        let around = |time: Nanos| {
            let place = others.partition_point(|other| other.span.end < time);
            place.saturating_sub(REACH)..others.len().min(place + REACH)
        };
        // A send on the host lasts until it is awaited, though its receive may end as soon as it begins.
        let (early, late) = (around(end.span.start), around(end.span.end));
        let early = early.start..if self.is_on_host { early.end.min(late.start) } else { 0 };
        let places =
            early.chain(late).filter(move |&place| agree(others[place].elements, end.elements));
        places.map(move |place| {
            let spans = (end.span, others[place].span);
            let (send, receive) = if is_send { spans } else { (spans.1, spans.0) };
            (place, self.apart(send, receive))
        })
    }

    /// How far a send and a receive are from ending together.
    fn apart(&self, send: Span, receive: Span) -> Nanos {
        let apart = Nanos((receive.end - send.end).0.saturating_abs());
        let is_prompt = self.is_on_host && send.start < receive.end;
        if is_prompt { apart.min(receive.end - send.start) } else { apart }
    }

    /// What brings another pool's clock to this one's: the best of the offsets under which two of their
    /// first messages end together.
    fn offset_of(&self, other: &Self) -> Nanos {
        /// Steps repeat, so offsets a step apart fit almost alike. Clocks are seldom much further off.
        const USUAL_OFFSET_US: f64 = 1e5;

        let mut offsets = vec![Nanos::ZERO];
        for are_sends in [true, false] {
            for end in self.ends(are_sends).iter().take(FIRST_MESSAGES) {
                let partners = other.ends(!are_sends).iter().take(FIRST_MESSAGES);
                offsets.extend(partners.map(|partner| end.span.end - partner.span.end));
            }
        }
        let scored = offsets.into_iter().map(|offset| {
            let misfits = self.samples().map(|(end, is_send)| {
                let partners = other.partners(end.shifted(Nanos::ZERO - offset), is_send);
                misfit(partners.map(|(_, apart)| apart).fold(FAR, Nanos::min))
            });
            // Half of a stage's messages are for its other neighbour. An offset that brings those near
            // something too is wrong, and must gain nothing by it.
            let misfits = sorted(misfits);
            let doubt = 2.0 * (offset.micros().abs() / USUAL_OFFSET_US).ln_1p();
            (misfits[..(2 * misfits.len()).div_ceil(5)].iter().sum::<f64>() + doubt, offset)
        });
        scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(Nanos::ZERO, |(_, offset)| offset)
    }
}

impl End {
    fn shifted(self, by: Nanos) -> Self {
        Self { span: self.span.shifted(by), ..self }
    }
}

/// A logarithm, so that a few ends that agree to microseconds outweigh many that are merely near.
fn misfit(apart: Nanos) -> f64 {
    apart.micros().clamp(2.0, FAR.micros()).ln()
}
