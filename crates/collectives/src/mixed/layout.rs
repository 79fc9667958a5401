//! Which ranks share a host, and how those of one host divide the work for the whole group.

use std::collections::HashMap;

use crate::rounds::Parts;

/// How a group is spread. Hosts are counted in the order of their first ranks.
pub(crate) struct Layout {
    /// For each rank, its host and its place among that host's ranks.
    places: Vec<(usize, usize)>,
    /// For each host, its ranks in order.
    members: Vec<Vec<usize>>,
}

impl Layout {
    /// Takes, for each rank, any number that names its host.
    pub(crate) fn new(names: impl IntoIterator<Item = usize>) -> Self {
        let (mut hosts, mut layout) = (HashMap::new(), Self { places: vec![], members: vec![] });
        for (rank, name) in names.into_iter().enumerate() {
            let host = *hosts.entry(name).or_insert_with(|| {
                layout.members.push(Vec::new());
                layout.members.len() - 1
            });
            layout.places.push((host, layout.members[host].len()));
            layout.members[host].push(rank);
        }
        layout
    }

    pub(crate) fn of_subgroup(&self, members: &[usize]) -> Self {
        Self::new(members.iter().map(|&rank| self.host(rank)))
    }

    pub(crate) fn hosts(&self) -> Vec<usize> {
        self.places.iter().map(|&(host, _)| host).collect()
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
    pub(super) fn informant(&self, host: usize, rank: usize) -> usize {
        let members = &self.members[host];
        members[self.place(rank) % members.len()]
    }

    /// The rank that handles the part of `owner` for all of `host`, so that the part crosses the
    /// network once per host. Each rank is the agent of a run of consecutive owners.
    pub(super) fn agent(&self, host: usize, owner: usize) -> usize {
        let members = &self.members[host];
        members[owner * members.len() / self.places.len()]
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
    fn each_part_lies_in_the_run_of_its_agent() {
        for ranks in 1..=20 {
            for hosts in 1..=ranks {
                let layout = Layout::new((0..ranks).map(|rank| rank * rank / 3 % hosts));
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
