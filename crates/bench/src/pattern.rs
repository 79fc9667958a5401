//! A collective as its whole group sees it. Each member's call, and what that call must produce,
//! follow from it.

use rankwise_schema::{DType, ReduceOp};

use crate::{Buffer, GroupId, Operation, RankCall};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pattern {
    pub(crate) shape: Shape,
    /// The size of the group.
    pub(crate) members: usize,
    pub(crate) dtype: DType,
    pub(crate) offset: usize,
    pub(crate) bits: Option<u32>,
    pub(crate) tensor_list: bool,
    pub(crate) pickled: bool,
    /// Give a call that could run in place a separate output.
    pub(crate) out_of_place: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    /// Every member makes this call.
    Same(Operation),
    /// An uneven all-to-all: the elements that each member sends to each, `[from][to]`.
    Splits(Vec<Vec<usize>>),
    /// Messages of `count` elements along each `(from, to)`, `window` times over.
    Messages { count: usize, edges: Vec<(usize, usize)>, window: usize },
}

/// A rank's place in a group.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupPlace {
    pub(crate) group: GroupId,
    pub(crate) member: usize,
}

/// An input and an output buffer. Calls in flight together use different lanes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lane(pub(crate) usize);

impl Lane {
    pub(crate) const FIRST: Self = Self(0);
    pub(crate) const SECOND: Self = Self(1);
}

/// One rank's part in a pattern.
pub(crate) struct Task<'a> {
    pub(crate) pattern: &'a Pattern,
    pub(crate) member: usize,
    pub(crate) call: RankCall,
}

impl Pattern {
    pub(crate) fn new(shape: Shape, members: usize, dtype: DType) -> Self {
        Self {
            shape,
            members,
            dtype,
            offset: 0,
            bits: None,
            tensor_list: false,
            pickled: false,
            out_of_place: false,
        }
    }

    /// The operator, if this reduces.
    pub(crate) fn op(&self) -> Option<ReduceOp> {
        match &self.shape {
            Shape::Same(operation) => operation.op(),
            _ => None,
        }
    }

    /// Whether the input is also the output.
    pub(crate) fn in_place(&self) -> bool {
        use Operation::{AllReduce, Broadcast, Reduce};
        !self.out_of_place
            && matches!(
                self.shape,
                Shape::Same(AllReduce { .. } | Reduce { .. } | Broadcast { .. })
            )
    }

    /// `None` for a member that neither sends nor receives.
    pub(crate) fn task(&self, place: GroupPlace, lane: Lane) -> Option<Task<'_>> {
        let input = 2 * lane.0;
        let call = RankCall {
            operation: self.operation(place.member)?,
            group: place.group,
            dtype: self.dtype,
            input: Buffer(input),
            output: Buffer(input + usize::from(!self.in_place())),
            offset: self.offset,
            bits: self.bits,
            tensor_list: self.tensor_list,
            pickled: self.pickled,
        };
        Some(Task { pattern: self, member: place.member, call })
    }

    fn operation(&self, member: usize) -> Option<Operation> {
        Some(match &self.shape {
            Shape::Same(operation) => operation.clone(),
            Shape::Splits(splits) => Operation::AllToAll {
                send: splits[member].clone(),
                receive: splits.iter().map(|sent| sent[member]).collect(),
                even: false,
            },
            &Shape::Messages { count, ref edges, window } => {
                let to: Vec<_> = edges.iter().filter(|e| e.0 == member).map(|e| e.1).collect();
                let from: Vec<_> = edges.iter().filter(|e| e.1 == member).map(|e| e.0).collect();
                if to.is_empty() && from.is_empty() {
                    return None;
                }
                Operation::Messages { count, to, from, window }
            }
        })
    }
}

impl Shape {
    pub(crate) fn even_all_to_all(chunk: usize, members: usize) -> Self {
        let chunks = vec![chunk; members];
        Self::Same(Operation::AllToAll { send: chunks.clone(), receive: chunks, even: true })
    }
}

impl Task<'_> {
    /// The elements read and written.
    pub(crate) fn lengths(&self) -> (usize, usize) {
        self.call.operation.lengths(self.member)
    }
}

/// The calls of these tasks.
pub(crate) fn calls(tasks: &[Task<'_>]) -> Vec<RankCall> {
    tasks.iter().map(|task| task.call.clone()).collect()
}
