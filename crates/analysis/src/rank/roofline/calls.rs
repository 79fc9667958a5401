//! The calls that do work of their own, and the part of training that each host event belongs to.

use rankwise_trace::{Column, HostId, HostKind, Inputs, Nanos, StrId, Trace};
use rustc_hash::FxHashMap;

use super::formulas::Cost;
use super::{Scope, WorkClass};
use crate::vocabulary::PhaseMark;
use crate::vocabulary::operators::{self, Formula};

/// The outermost call of an operator that has a formula. It owns all the work inside it, which is
/// therefore counted once.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) id: HostId,
    pub(super) class: WorkClass,
    pub(super) cost: Cost,
    /// The time of its device work; `None` if the trace has none.
    pub(super) device_time: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pass {
    #[default]
    Forward,
    Backward,
    /// A forward pass that activation checkpointing runs again during backward.
    Recomputation,
    Optimizer,
}

/// What a host event lies in.
#[derive(Clone, Copy, Default)]
pub(super) struct Context {
    call: Option<u32>,
    pub(super) pass: Pass,
    pub(super) is_compiled: bool,
}

impl Context {
    /// An index into [`Calls::list`].
    pub(super) fn call(self) -> Option<usize> {
        self.call.map(|index| index as usize)
    }
}

pub(super) struct Calls {
    pub(super) list: Vec<Call>,
    pub(super) context: Column<HostId, Context>,
}

#[derive(Clone, Copy)]
struct OperatorKind {
    formula: Option<(WorkClass, Formula)>,
    is_compiled_graph: bool,
}

impl Calls {
    pub(super) fn new(scope: &Scope) -> Self {
        let (trace, host) = (scope.trace, &scope.trace.host);
        let mut kinds: Column<StrId, Option<OperatorKind>> = vec![None; trace.strings.len()].into();
        let mut costs = FxHashMap::<(StrId, Inputs), Cost>::default();
        let mut context: Column<HostId, Context> = vec![Context::default(); host.len()].into();
        let (mut list, mut passes) = (Vec::new(), Passes::new(scope));
        for id in host.ids() {
            let mut own = host.parent[id].map(|parent| context[parent]).unwrap_or_default();
            if own.call.is_none() {
                own.pass = passes.of(id, own.pass);
            }
            if own.call.is_none() && host.kind[id] == HostKind::Operator {
                let (name, text) = (host.name[id], || trace.host_name(id));
                let kind = *kinds[name].get_or_insert_with(|| OperatorKind {
                    formula: operators::formula(text()),
                    is_compiled_graph: operators::is_compiled_graph(text()),
                });
                own.is_compiled |= kind.is_compiled_graph;
                if let Some((class, formula)) = kind.formula {
                    let cost = *costs.entry((name, host.inputs(id))).or_insert_with(|| {
                        Cost::new(formula, &trace.arguments(id).collect::<Vec<_>>())
                    });
                    if own.pass == Pass::Backward && own.is_compiled && is_forward(formula) {
                        own.pass = Pass::Recomputation;
                    }
                    let class =
                        if own.pass == Pass::Optimizer { WorkClass::Optimizer } else { class };
                    own.call = Some(list.len() as u32);
                    list.push(Call { id, class, cost, device_time: None });
                }
            }
            context[id] = own;
        }
        Self { list, context }
    }
}

/// Whether no gradient is ever computed by this formula.
fn is_forward(formula: Formula) -> bool {
    matches!(formula, Formula::Convolution { .. })
        || matches!(formula, Formula::Attention(attention) if !attention.is_backward)
}

/// Tells the passes apart, given the events in order. An operator has a sequence number only while
/// autograd records, which it does not in backward or in an optimizer.
struct Passes<'a> {
    scope: &'a Scope<'a>,
    /// Whether an event's last operator has a sequence number. A backward node's has if it builds a
    /// graph for a second derivative, and then its operators are no recomputation.
    ends_recording: Column<HostId, bool>,
    /// The latest span of an optimizer, and when the closure that it ran had ended.
    optimizer: Option<(HostId, Nanos)>,
}

impl<'a> Passes<'a> {
    fn new(scope: &'a Scope<'a>) -> Self {
        let host = &scope.trace.host;
        let mut ends_recording: Column<HostId, bool> = vec![false; host.len()].into();
        for id in host.ids().filter(|&id| host.kind[id] == HostKind::Operator) {
            if let Some(parent) = host.parent[id] {
                ends_recording[parent] = is_recorded(scope.trace, id);
            }
        }
        Self { scope, ends_recording, optimizer: None }
    }

    fn of(&mut self, id: HostId, outer: Pass) -> Pass {
        let (trace, host) = (self.scope.trace, &self.scope.trace.host);
        if host.kind[id] == HostKind::Runtime {
            return if self.is_in_optimizer(id) { Pass::Optimizer } else { outer };
        }
        if self.scope.profile.is_backward_node(id) {
            return Pass::Backward;
        }
        if outer == Pass::Backward {
            let builds_graph = |node: HostId| host.backward[node] && self.ends_recording[node];
            let is_recomputed =
                is_recorded(trace, id) && !host.parent[id].is_some_and(builds_graph);
            return if is_recomputed { Pass::Recomputation } else { outer };
        }
        let meaning = self.scope.profile.host_meaning(id);
        if meaning.phase == Some(PhaseMark::Optimizer) && !self.is_in_span(id) {
            let is_closure = |&inner: &HostId| {
                let phase = self.scope.profile.host_meaning(inner).phase;
                host.sequence_number(inner).is_some()
                    || matches!(phase, Some(PhaseMark::Forward | PhaseMark::Backward))
            };
            let closure_end = host.within(id).filter(is_closure).map(|inner| host.end[inner]).max();
            self.optimizer = Some((id, closure_end.unwrap_or(host.start[id])));
        }
        if self.is_in_optimizer(id) { Pass::Optimizer } else { outer }
    }

    fn is_in_span(&self, id: HostId) -> bool {
        let host = &self.scope.trace.host;
        self.optimizer.is_some_and(|(span, _)| {
            host.thread[span] == host.thread[id] && host.start[id] < host.end[span]
        })
    }

    fn is_in_optimizer(&self, id: HostId) -> bool {
        let start = self.scope.trace.host.start[id];
        self.is_in_span(id) && self.optimizer.is_some_and(|(_, closure_end)| start >= closure_end)
    }
}

fn is_recorded(trace: &Trace, id: HostId) -> bool {
    !trace.host.backward[id] && trace.host.sequence_number(id).is_some()
}
