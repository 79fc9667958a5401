//! Sorts each rank's calls by the process group that they belong to.
//!
//! Newer NCCL traces name a call's group. Older ones and Gloo's do not, but each group has a stream or
//! two worker threads to itself, and the trace lists the groups that its rank is in.

mod job;
mod known;
mod neighbours;
mod peers;
mod streams;
mod workers;

use std::collections::{BTreeMap, BTreeSet};

use job::{GroupId, Job};
pub(super) use known::KnownGroup;
use peers::Message;
use rankwise_trace::Nanos;

use super::CallGroup;
use super::calls::{Lane, RankCall};
use super::matching::likeness;
use crate::vocabulary::Library;

/// One rank's calls and groups.
pub(super) struct RankCalls<'a> {
    pub(super) rank: u32,
    pub(super) host_name: Option<&'a str>,
    pub(super) groups: &'a [KnownGroup],
    pub(super) calls: Vec<RankCall>,
}

/// The calls that each rank, by its place in the run, made in one group.
pub(super) struct Channel {
    pub(super) group: CallGroup,
    pub(super) lists: Vec<(usize, Vec<RankCall>)>,
}

impl Channel {
    /// Whether these are one rank's messages to or from ranks that could not be found.
    pub(super) fn lacks_peer(&self) -> bool {
        self.group.size == Some(2)
            && self.group.ranks.as_ref().is_some_and(|ranks| ranks.len() == 1)
    }
}

/// Also returns whether some calls' group or peer had to be inferred from their timing.
pub(super) fn channels(ranks: Vec<RankCalls>, world_size: Option<u32>) -> (Vec<Channel>, bool) {
    let job = Job::new(&ranks, world_size);
    let mut sorter = Sorter { job: &job, lists: BTreeMap::new(), has_inferred: false };
    let mut messages = Vec::new();
    let mut unnamed = Vec::new();
    for (place, rank) in ranks.into_iter().enumerate() {
        let (own, collectives): (Vec<_>, _) =
            rank.calls.into_iter().partition(|call| call.request.is_message());
        messages.push(own);
        unnamed.push(sorter.add_named(place, collectives));
    }
    sorter.add_messages(messages);
    sorter.add_unnamed(unnamed);

    let channels = sorter.lists.into_iter().map(|((mut group, part), Lists { of, by_place })| {
        group.description = of.and_then(|id| job[id].description.clone());
        group.process_group_ranks =
            of.filter(|_| part == Part::Messages).and_then(|id| job.subset(id));
        let mut lists: Vec<(usize, Vec<RankCall>)> = by_place.into_iter().collect();
        lists.iter_mut().for_each(|(_, calls)| calls.sort_by_key(|call| call.queued));
        Channel { group, lists }
    });
    (channels.collect(), sorter.has_inferred)
}

/// Tells apart the channels that one [`CallGroup`] describes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Collectives,
    /// One of several streams that serve these ranks. On the host, groups of the same ranks can share a
    /// list, since all issue their calls in one order. Kernels of two streams can begin in either.
    Stream(usize),
    Messages,
}

#[derive(Default)]
struct Lists {
    of: Option<GroupId>,
    by_place: BTreeMap<usize, Vec<RankCall>>,
}

/// One rank's calls that are of one group, whose name is unknown.
struct Unnamed {
    library: Library,
    lane: Lane,
    calls: Vec<RankCall>,
}

impl Unnamed {
    fn stated_size(&self) -> Option<u32> {
        self.calls.iter().find_map(|call| call.request.group_size)
    }
}

struct Sorter<'a> {
    job: &'a Job<'a>,
    lists: BTreeMap<(CallGroup, Part), Lists>,
    has_inferred: bool,
}

impl Sorter<'_> {
    fn add(
        &mut self,
        key: (CallGroup, Part),
        of: Option<GroupId>,
        place: usize,
        calls: Vec<RankCall>,
    ) {
        let lists = self.lists.entry(key).or_default();
        lists.of = lists.of.or(of);
        lists.by_place.entry(place).or_default().extend(calls);
    }

    /// Files the calls whose group has a name, and returns the others by lane.
    fn add_named(&mut self, place: usize, calls: Vec<RankCall>) -> Vec<Unnamed> {
        let mut by_name = BTreeMap::<_, Vec<RankCall>>::new();
        let mut by_lane = BTreeMap::<_, Vec<RankCall>>::new();
        let mut names_in_lane = BTreeMap::<_, BTreeSet<String>>::new();
        for call in calls {
            let (library, lane) = (call.request.library, call.request.lane);
            match call.request.group_name.clone() {
                Some(name) => {
                    names_in_lane.entry((library, lane)).or_default().insert(name.clone());
                    by_name.entry((library, name)).or_default().push(call);
                }
                None => by_lane.entry((library, lane)).or_default().push(call),
            }
        }
        let mut unnamed = Vec::new();
        for (key @ (library, lane), calls) in by_lane {
            let names = names_in_lane.remove(&key).filter(|names| names.len() == 1);
            match names.and_then(|mut names| names.pop_first()).filter(|_| lane != Lane::Caller) {
                Some(name) => by_name.entry((library, name)).or_default().extend(calls),
                None => unnamed.push(Unnamed { library, lane, calls }),
            }
        }
        for ((library, name), calls) in by_name {
            let id = self.job.named(place, &name);
            let group = CallGroup { name: Some(name), ..self.job.reported(id, library, None) };
            self.add((group, Part::Collectives), id, place, calls);
        }
        workers::pair(unnamed)
    }

    fn add_unnamed(&mut self, lanes: Vec<Vec<Unnamed>>) {
        let is_stream = |lane: &Unnamed| matches!(lane.lane, Lane::Stream { .. });
        let (on_device, on_host): (Vec<Vec<_>>, Vec<Vec<_>>) =
            lanes.into_iter().map(|lanes| lanes.into_iter().partition(is_stream)).unzip();

        let mut groups = Vec::new();
        for (id, is_inferred) in workers::groups(self.job, &on_host) {
            self.has_inferred |= is_inferred;
            groups.push((id, Part::Collectives));
        }
        if on_device.iter().any(|lanes| !lanes.is_empty()) {
            let (claims, is_inferred) = streams::groups(self.job, &on_device, &self.links());
            self.has_inferred |= is_inferred;
            groups.extend(claims.into_iter().map(|(id, number)| (id, Part::Stream(number))));
        }

        let with_places = |lanes: Vec<Vec<Unnamed>>| {
            let lanes = lanes.into_iter().enumerate();
            lanes.flat_map(|(place, lanes)| lanes.into_iter().map(move |lane| (place, lane)))
        };
        for ((place, lane), (id, part)) in
            with_places(on_host).chain(with_places(on_device)).zip(groups)
        {
            let group = self.job.reported(id, lane.library, lane.stated_size());
            self.add((group, part), id, place, lane.calls);
        }
    }

    /// What the calls that have been filed say of the job.
    fn links(&self) -> streams::Links {
        let ranks = self.job.ranks.len();
        let mut links = streams::Links {
            named: Vec::new(),
            has_messages: false,
            offsets: vec![Vec::new(); ranks],
            groups: BTreeMap::new(),
        };
        for ((_, part), Lists { of, by_place }) in &self.lists {
            if *part != Part::Messages {
                links.named.push(by_place.keys().copied().collect());
                continue;
            }
            links.has_messages = true;
            for (&place, calls) in by_place {
                let request = &calls[0].request;
                links.groups.extend(of.map(|id| ((place, request.library, request.lane), id)));
            }
            let ends: Vec<_> = by_place.iter().collect();
            if let [(&a, of_a), (&b, of_b)] = ends[..]
                && matches!(of_a[0].request.lane, Lane::Stream { .. })
                && let Some(alike) = likeness(of_a, of_b)
            {
                links.offsets[a].push((b, alike.offset));
                links.offsets[b].push((a, Nanos::ZERO - alike.offset));
            }
        }
        links
    }

    /// Each sender and receiver are a group of two, in which messages keep their order.
    fn add_messages(&mut self, calls: Vec<Vec<RankCall>>) {
        let (messages, is_inferred) = peers::find(self.job, calls);
        self.has_inferred |= is_inferred;
        let mut by_ends = BTreeMap::<_, Vec<(usize, Message)>>::new();
        for (place, messages) in messages.into_iter().enumerate() {
            let rank = self.job.ranks[place].number;
            for message in messages {
                let ends = match message.peer {
                    Some(peer) if message.is_send() => (rank, Some(peer)),
                    Some(peer) => (peer, Some(rank)),
                    None => (rank, None),
                };
                let library = message.call.request.library;
                by_ends.entry((library, ends)).or_default().push((place, message));
            }
        }
        for ((library, (first, second)), messages) in by_ends {
            // Messages keep their order only within a process group, but both ends must name that.
            let are_named =
                messages.iter().all(|(_, message)| message.call.request.group_name.is_some());
            for (place, Message { call, group: id, .. }) in messages {
                let group = CallGroup {
                    name: call.request.group_name.clone().filter(|_| are_named),
                    ranks: Some([first].into_iter().chain(second).collect()),
                    ..self.job.reported(None, library, Some(2))
                };
                self.add((group, Part::Messages), id, place, vec![call]);
            }
        }
    }
}

/// A few of the group's other ranks, near and far, that are asked whether they made the same calls.
fn sampled_members(job: &Job, id: GroupId, place: usize) -> Vec<usize> {
    let places = job.places(id);
    let Some(last) = places.len().checked_sub(1) else { return Vec::new() };
    let own = places.partition_point(|&other| other < place);
    let asked =
        [0, own + 1, last / 2, last / 2 + 1, last].map(|position| places[position.min(last)]);
    let asked = BTreeSet::from(asked);
    asked.into_iter().filter(|&other| other != place).collect()
}
