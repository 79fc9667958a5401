//! A job's communication without its model: what `rankwise replay` runs and saves.

use serde::{Deserialize, Serialize};

use crate::{Collective, DType, FormatError, ReduceOp, stored};

/// The calls of all ranks, in one order. Each rank makes those of the groups that it belongs to,
/// so a schedule that passes [`validate`](Self::validate) cannot deadlock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schedule {
    /// The version of this format.
    pub schema: u32,
    /// How many ranks the job had.
    pub ranks: usize,
    /// The members of each group, in the group's own order.
    pub groups: Vec<Vec<usize>>,
    /// The calls.
    pub calls: Vec<ScheduledCall>,
    /// What was assumed or skipped in making it. These must not name anything in the model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The steps that the calls were made in, if those are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<RecordedSteps>,
}

/// The stretch of a job that a schedule covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RecordedSteps {
    /// How many steps there were.
    pub count: usize,
    /// From the start of the first step to the first call.
    pub lead_us: f64,
    /// From the start of the first step to the end of the last.
    pub total_us: f64,
}

/// One call, for all members of its group. Members are named by their position in the group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduledCall {
    /// The kind of call. A message is one `Send`, which stands for its receive too.
    pub collective: Collective,
    /// An index into [`Schedule::groups`].
    pub group: usize,
    /// The element type.
    pub dtype: DType,
    /// Elements in the whole buffer: all chunks together, for collectives that have chunks.
    pub elements: u64,
    /// The operator of a reducing call; a sum if `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub op: Option<ReduceOp>,
    /// The root, or the sender of a message; member 0 if `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<usize>,
    /// The receiver of a message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<usize>,
    /// Each member's chunk in an uneven gather, scatter, all-gather or reduce-scatter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counts: Option<Vec<u64>>,
    /// The elements that each member sends to each, `[from][to]`, in an uneven all-to-all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub splits: Option<Vec<Vec<u64>>>,
    /// When it began, measured from the first call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_us: Option<f64>,
    /// How long its transfer took: the shortest duration among the ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recorded_us: Option<f64>,
    /// The size of the group that took `recorded_us`, if the call has been cut to fewer ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recorded_ranks: Option<usize>,
    /// The part of `recorded_us` during which the job went on computing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden_us: Option<f64>,
}

impl Schedule {
    /// The version that this release writes, and the newest that it reads.
    pub const SCHEMA: u32 = 1;
    /// The most ranks that a schedule may have.
    pub const MAX_RANKS: usize = 1 << 20;
    /// The most elements in one buffer. Sums of sizes this large cannot overflow.
    pub const MAX_ELEMENTS: u64 = 1 << 40;

    /// An empty schedule for a job of this many ranks.
    pub fn new(ranks: usize) -> Self {
        Self {
            schema: Self::SCHEMA,
            ranks,
            groups: vec![],
            calls: vec![],
            notes: vec![],
            steps: None,
        }
    }

    /// Reads and validates a saved schedule.
    pub fn from_json(json: &[u8]) -> Result<Self, FormatError> {
        let schedule: Self = stored::parse(json, "a saved schedule", Self::SCHEMA)?;
        schedule.validate()?;
        Ok(schedule)
    }

    /// The index of the group with these members, which is added if it is new.
    pub fn group(&mut self, members: &[usize]) -> usize {
        self.groups.iter().position(|group| group == members).unwrap_or_else(|| {
            self.groups.push(members.to_vec());
            self.groups.len() - 1
        })
    }

    /// Checks that every call can be made by its group.
    pub fn validate(&self) -> Result<(), FormatError> {
        let refuse = |reason: String| Err(FormatError::Inconsistent(reason));
        if !(1..=Self::MAX_RANKS).contains(&self.ranks) {
            return refuse(format!("it has {} ranks, not 1 to {}", self.ranks, Self::MAX_RANKS));
        }
        if self.steps.is_some_and(|it| it.count == 0 || it.lead_us.min(it.total_us) < 0.0) {
            return refuse(
                "its steps need a count above 0, and times that are not negative".into(),
            );
        }
        for (index, members) in self.groups.iter().enumerate() {
            let mut distinct = members.clone();
            distinct.sort_unstable();
            distinct.dedup();
            if distinct.len() != members.len() || distinct.last().is_none_or(|&r| r >= self.ranks) {
                let ranks = self.ranks;
                return refuse(format!("group {index} must list distinct ranks below {ranks}"));
            }
        }
        for (index, call) in self.calls.iter().enumerate() {
            let fault = match self.groups.get(call.group) {
                Some(members) => call.fault(members.len()),
                None => Some(format!("there is no group {}", call.group)),
            };
            if let Some(fault) = fault {
                return refuse(format!("call {index} ({}): {fault}", call.collective));
            }
        }
        Ok(())
    }
}

impl ScheduledCall {
    /// An even call with no root, operator or times.
    pub fn new(collective: Collective, group: usize, dtype: DType, elements: u64) -> Self {
        Self {
            collective,
            group,
            dtype,
            elements,
            op: None,
            root: None,
            peer: None,
            counts: None,
            splits: None,
            start_us: None,
            recorded_us: None,
            recorded_ranks: None,
            hidden_us: None,
        }
    }

    /// The size of the whole buffer.
    pub fn bytes(&self) -> u64 {
        self.elements.saturating_mul(self.dtype.size() as u64)
    }

    fn fault(&self, members: usize) -> Option<String> {
        let root = self.root.unwrap_or(0);
        let chunk_lists = || self.counts.iter().chain(self.splits.iter().flatten());
        let total = |list: &Vec<u64>| list.iter().fold(0_u64, |sum, &n| sum.saturating_add(n));
        let largest = chunk_lists().map(total).fold(self.elements, u64::max);
        Some(if self.collective == Collective::Recv {
            "a message is written once, as a send".into()
        } else if root >= members {
            format!("root {root} is not in its group of {members}")
        } else if self.collective == Collective::Send
            && self.peer.is_none_or(|peer| peer >= members || peer == root)
        {
            "it would wait for ever: its peer must be another member of its group".into()
        } else if chunk_lists().any(|list| list.len() != members)
            || self.splits.as_ref().is_some_and(|rows| rows.len() != members)
        {
            format!("its counts and splits must have one entry for each of {members} members")
        } else if largest > Schedule::MAX_ELEMENTS {
            format!("{largest} elements would not fit in memory")
        } else if let Some(op) = self.op.filter(|op| !op.can_be_benchmarked(self.dtype)) {
            format!("{op} is not defined for {}", self.dtype)
        } else if self.recorded_us.iter().chain(&self.hidden_us).any(|&us| us < 0.0) {
            "its recorded time is negative".into()
        } else {
            return None;
        })
    }
}
