//! Splits the ranks into groups that run at once.

use std::collections::{BTreeMap, BTreeSet};

use rankwise_schema::{BenchRow, GroupFigures};

use crate::GroupId;
use crate::error::{Result, refuse};
use crate::pattern::GroupPlace;
use crate::session::Session;

/// Which ranks form a group. In all but a list, they are those whose numbers give the same result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Grouping {
    /// The remainder after dividing by this.
    Modulo(usize),
    /// The quotient after dividing by this.
    Divide(usize),
    /// Bitwise and.
    And(usize),
    /// Bitwise or.
    Or(usize),
    /// These groups, and those that the other ranks list. A rank that is in none is alone.
    Listed(Vec<Vec<usize>>),
}

impl Grouping {
    /// What all ranks must agree on. PARAM gives each rank a list of only its own group.
    pub(crate) fn without_list(&self) -> Self {
        if matches!(self, Self::Listed(_)) { Self::Listed(Vec::new()) } else { self.clone() }
    }

    /// With the lists of all ranks.
    pub(crate) fn pooled(&self, session: &mut Session<'_>) -> Result<Self> {
        let Self::Listed(own) = self else { return Ok(self.clone()) };
        Ok(Self::Listed(session.share_value(own)?.concat()))
    }
}

/// Groups that hold every rank once, each in ascending order.
pub(crate) struct Groups {
    members: Vec<Vec<usize>>,
    /// The first group's. The others follow it.
    first_id: GroupId,
}

impl Groups {
    /// One group of all ranks is the world. Several are the first that the backend creates.
    pub(crate) fn new(grouping: &Grouping, ranks: usize) -> Result<Self> {
        let leaders = match grouping {
            Grouping::Modulo(0) | Grouping::Divide(0) => {
                refuse!("the ranks cannot be split into 0 groups, or into groups of 0")
            }
            Grouping::Listed(lists) => leaders(lists, ranks)?,
            _ => BTreeMap::new(),
        };
        let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for rank in 0..ranks {
            let key = match *grouping {
                Grouping::Modulo(groups) => rank % groups,
                Grouping::Divide(members) => rank / members,
                Grouping::And(mask) => rank & mask,
                Grouping::Or(mask) => rank | mask,
                Grouping::Listed(_) => *leaders.get(&rank).unwrap_or(&rank),
            };
            groups.entry(key).or_default().push(rank);
        }
        if groups.is_empty() {
            refuse!("there must be at least one rank");
        }
        let first_id = GroupId(usize::from(groups.len() > 1));
        Ok(Self { members: groups.into_values().collect(), first_id })
    }

    /// The same groups, to be created after `earlier`. They are never the world.
    pub(crate) fn created_after(self, earlier: &Self) -> Self {
        Self { first_id: GroupId(earlier.first_id.0 + earlier.members.len()), ..self }
    }

    /// The groups that the backend must create, which are none if this is the world.
    pub(crate) fn to_create(&self) -> &[Vec<usize>] {
        if self.first_id == GroupId::WORLD { &[] } else { &self.members }
    }

    /// Each size that a group has, the largest first.
    pub(crate) fn sizes(&self) -> Vec<usize> {
        let sizes: BTreeSet<usize> = self.members.iter().map(Vec::len).collect();
        sizes.into_iter().rev().collect()
    }

    /// A rank's place, and the members of its group.
    pub(crate) fn find(&self, rank: usize) -> (GroupPlace, &[usize]) {
        let found = self.members.iter().enumerate().find_map(|(index, members)| {
            let group = GroupId(self.first_id.0 + index);
            Some((GroupPlace { group, member: members.binary_search(&rank).ok()? }, &members[..]))
        });
        found.expect("every rank is in a group")
    }

    /// The ranks that a row's own figures cover. Times of groups of different sizes do not mix.
    pub(crate) fn ranks_in_largest(&self) -> Vec<usize> {
        let largest = self.sizes()[0];
        self.members.iter().filter(|members| members.len() == largest).flatten().copied().collect()
    }

    /// Adds the figures of each group to the row, if there are several.
    pub(crate) fn describe(&self, row: &mut BenchRow, figures: impl Fn(&[usize]) -> GroupFigures) {
        row.by_group = self.to_create().iter().map(|members| figures(members)).collect();
        row.groups = (!row.by_group.is_empty()).then_some(row.by_group.len());
    }

    /// What the reader should know if the groups are not as `grouping` might suggest.
    pub(crate) fn note(&self, grouping: &Grouping) -> Option<String> {
        match (&self.sizes()[..], grouping) {
            ([largest, _, ..], _) => Some(format!(
                "the groups differ in size, so each row is about those of {largest} ranks, and \
                 the figures of every group follow it"
            )),
            (_, &Grouping::Modulo(asked)) if asked > self.members.len() => Some(format!(
                "{asked} groups were asked for, which is more than there are ranks, so each rank \
                 is alone and no data moves between them"
            )),
            _ => None,
        }
    }
}

/// For each listed rank, the lowest rank of its group.
fn leaders(lists: &[Vec<usize>], ranks: usize) -> Result<BTreeMap<usize, usize>> {
    let groups: BTreeSet<BTreeSet<usize>> =
        lists.iter().map(|list| list.iter().copied().collect()).collect();
    let mut leaders = BTreeMap::new();
    for group in &groups {
        for &rank in group {
            if rank >= ranks {
                refuse!("a process group names rank {rank}, but the ranks are 0 to {}", ranks - 1);
            }
            if leaders.insert(rank, *group.first().unwrap_or(&rank)).is_some() {
                refuse!("rank {rank} is in two process groups of one collective");
            }
        }
    }
    Ok(leaders)
}
