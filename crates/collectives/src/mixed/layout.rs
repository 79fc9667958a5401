//! Which ranks share a host, and how those of one host divide the work for the whole group.

use std::collections::HashMap;

use crate::rounds::Parts;

/// How a group is spread. Hosts are counted in the order of their first ranks.
pub(crate) struct Layout {
    /// For each rank, its host and its place among that host's ranks.
    places: Vec<(usize, usize)>,
    /// For each host, its ranks in order.
    members: Vec<Vec<usize>>,
    /// For each rank, the part that it owns when they are [`Owners::Interleaved`].
    interleaved: Vec<usize>,
}

/// Which rank owns which part of a buffer.
#[derive(Clone, Copy)]
pub(super) enum Owners {
    InRankOrder,
    /// The first ranks of all hosts, then their second ranks, and so on. On equal hosts that makes
    /// each owner its own agent, which saves passing its part on.
    Interleaved,
}

impl Layout {
    /// Takes, for each rank, any number that names its host.
    pub(crate) fn new(names: impl IntoIterator<Item = usize>) -> Self {
        let mut hosts = HashMap::new();
        let mut layout = Self { places: vec![], members: vec![], interleaved: vec![] };
        for (rank, name) in names.into_iter().enumerate() {
            let host = *hosts.entry(name).or_insert_with(|| {
                layout.members.push(Vec::new());
                layout.members.len() - 1
            });
            layout.places.push((host, layout.members[host].len()));
            layout.members[host].push(rank);
        }
        let mut owners: Vec<_> = (0..layout.size()).collect();
        owners.sort_by_key(|&rank| {
            let (host, place) = layout.places[rank];
            (place * layout.size() / layout.members[host].len(), host)
        });
        layout.interleaved = vec![0; layout.size()];
        owners.into_iter().enumerate().for_each(|(part, rank)| layout.interleaved[rank] = part);
        layout
    }

    pub(crate) fn of_subgroup(&self, members: &[usize]) -> Self {
        Self::new(members.iter().map(|&rank| self.host(rank)))
    }

    pub(crate) fn hosts(&self) -> Vec<usize> {
        self.places.iter().map(|&(host, _)| host).collect()
    }

    pub(crate) fn size(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn host_count(&self) -> usize {
        self.members.len()
    }

    pub(super) fn host(&self, rank: usize) -> usize {
        self.places[rank].0
    }

    /// The rank's number in the shared-memory group of its host.
    pub(super) fn place(&self, rank: usize) -> usize {
        self.places[rank].1
    }

    /// The ranks on the same host as `rank`, itself included.
    pub(super) fn neighbours(&self, rank: usize) -> &[usize] {
        &self.members[self.host(rank)]
    }

    /// The rank on `host` from which `rank` hears what that host is calling.
    fn call_sender(&self, host: usize, rank: usize) -> usize {
        let members = &self.members[host];
        members[self.place(rank) % members.len()]
    }

    /// The rank on each other host that tells `rank` its call, in host order.
    pub(super) fn call_senders(&self, rank: usize) -> impl Iterator<Item = usize> {
        let others = (0..self.host_count()).filter(move |&host| host != self.host(rank));
        others.map(move |host| self.call_sender(host, rank))
    }

    /// The ranks on other hosts that `rank` tells its call.
    pub(super) fn call_receivers(&self, rank: usize) -> impl Iterator<Item = usize> {
        let (own_host, place) = self.places[rank];
        let step = self.members[own_host].len();
        let others = self.members.iter().enumerate().filter(move |&(host, _)| host != own_host);
        others.flat_map(move |(_, members)| members.iter().copied().skip(place).step_by(step))
    }

    /// The number of the part that `rank` owns.
    pub(super) fn part(&self, owners: Owners, rank: usize) -> usize {
        match owners {
            Owners::InRankOrder => rank,
            Owners::Interleaved => self.interleaved[rank],
        }
    }

    /// The rank that handles a `part` for all of `host`, so that the part crosses the network once
    /// per host. Each rank is the agent of a run of consecutive parts.
    pub(super) fn agent(&self, host: usize, part: usize) -> usize {
        let members = &self.members[host];
        members[part * members.len() / self.places.len()]
    }

    /// The longest of the `parts` that passes between its owner and another rank on the host of
    /// `rank`, which is its agent there.
    pub(super) fn longest_passed_on(&self, owners: Owners, parts: &Parts, rank: usize) -> usize {
        let own_parts =
            self.neighbours(rank).iter().map(|&owner| (owner, self.part(owners, owner)));
        let passed_on =
            own_parts.filter(|&(owner, part)| self.agent(self.host(rank), part) != owner);
        passed_on.map(|(_, part)| parts.range(part).len()).max().unwrap_or(0)
    }

    /// Joins `parts` into one run for each agent on `host`.
    pub(super) fn runs(&self, host: usize, parts: &Parts) -> Parts {
        let (ranks, agents) = (self.places.len(), self.members[host].len());
        let end = |agent: usize| parts.range(((agent + 1) * ranks).div_ceil(agents) - 1).end;
        Parts::Uneven([0].into_iter().chain((0..agents).map(end)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_equal_hosts_each_interleaved_owner_is_its_own_agent() {
        for (hosts, ranks) in [(2, 4), (3, 12), (8, 16), (5, 5)] {
            let in_blocks = Layout::new((0..ranks).map(|rank| rank * hosts / ranks));
            for layout in [in_blocks, Layout::new((0..ranks).map(|rank| rank % hosts))] {
                let agent = |rank| layout.agent(layout.host(rank), layout.interleaved[rank]);
                assert!((0..ranks).map(agent).eq(0..ranks));
            }
        }
    }

    #[test]
    fn senders_and_receivers_of_calls_match_and_each_part_lies_in_the_run_of_its_agent() {
        for ranks in 1..=20 {
            for hosts in 1..=ranks {
                let layout = Layout::new((0..ranks).map(|rank| rank * rank / 3 % hosts));
                for rank in 0..ranks {
                    let mut receivers: Vec<_> = layout.call_receivers(rank).collect();
                    receivers.sort_unstable();
                    let hears = |peer: &usize| layout.call_senders(*peer).any(|it| it == rank);
                    assert_eq!(receivers, (0..ranks).filter(hears).collect::<Vec<_>>());
                }
                for host in 0..layout.host_count() {
                    let runs = layout.runs(host, &Parts::Equal(1));
                    for owner in 0..ranks {
                        let agent = layout.agent(host, owner);
                        assert_eq!(layout.host(agent), host);
                        assert!(runs.range(layout.place(agent)).contains(&owner));
                    }
                }
            }
        }
    }
}
