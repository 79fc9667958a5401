//! Operators and annotations, grouped by name, by input shapes and by call stack.

use rankwise_trace::{Column, HostId, HostKind, Nanos, ShapesId, StrId, Trace};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::per_step::{PerStep, StepSums};
use super::stacks::{Stack, Stacks};
use super::{NO_OPERATOR, Scope, costliest};

/// What a group of calls cost. Times are sums, so they can exceed the time that passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OperatorTimes {
    /// The number of calls.
    pub calls: u64,
    /// Their time on the host.
    pub host_total_us: f64,
    /// That time less the operators, annotations and runtime calls inside them.
    pub host_self_us: f64,
    /// The kernels, copies and fills launched inside them.
    pub device_total_us: f64,
    /// Those not launched by an operator inside them.
    pub device_self_us: f64,
}

/// The calls of one name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OperatorRow {
    /// Such as `aten::mm`.
    pub name: String,
    /// What they cost.
    #[serde(flatten)]
    pub times: OperatorTimes,
    /// Calls per step.
    pub calls_per_step: f64,
    /// Host self time per step.
    pub host_per_step: PerStep,
    /// Device self time per step.
    pub device_per_step: PerStep,
}

/// The calls of one operator on inputs of the same shapes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OperatorShapeRow {
    /// The operator.
    pub name: String,
    /// Such as `[[32, 64], [64, 8]]`.
    pub input_shapes: String,
    /// What they cost.
    #[serde(flatten)]
    pub times: OperatorTimes,
}

/// The calls of one operator from one place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OperatorStackRow {
    /// The operator.
    pub name: String,
    /// Python frames, the innermost first.
    pub stack: Vec<String>,
    /// What they cost.
    #[serde(flatten)]
    pub times: OperatorTimes,
}

pub(super) struct Tables {
    pub(super) by_name: Vec<OperatorRow>,
    pub(super) by_shape: Vec<OperatorShapeRow>,
    pub(super) by_stack: Vec<OperatorStackRow>,
    pub(super) annotations: Vec<OperatorRow>,
}

pub(super) fn tables(scope: &Scope, detail_rows: usize) -> Tables {
    let (trace, host) = (scope.trace, &scope.trace.host);
    let costs = Costs::new(trace);
    let stacks = Stacks::new(scope.profile);
    let mut operators = FxHashMap::<Option<StrId>, OperatorTotals>::default();
    let mut annotations = FxHashMap::<Option<StrId>, OperatorTotals>::default();
    let mut by_shape = FxHashMap::<(StrId, ShapesId), Cost>::default();
    let mut by_stack = FxHashMap::<(StrId, Stack), Cost>::default();

    for id in host.ids().filter(|&id| !costs.is_folded[id] && scope.covers_host(host.start[id])) {
        let groups = match host.kind[id] {
            HostKind::Operator => &mut operators,
            HostKind::Annotation => &mut annotations,
            _ => continue,
        };
        let (name, cost) = (host.name[id], costs.of(trace, id));
        groups.entry(Some(name)).or_default().add(cost, scope.profile.host_step(host.start[id]));
        if host.kind[id] == HostKind::Operator {
            if let Some(shapes) = host.shapes(id) {
                by_shape.entry((name, shapes)).or_default().add(cost);
            }
            if let Some(stack) = stacks.of(id) {
                by_stack.entry((name, stack)).or_default().add(cost);
            }
        }
    }
    for id in scope.device_events() {
        if trace.device.launch[id].is_some() && trace.device.operator[id].is_none() {
            let time = trace.device.duration(id);
            let cost = Cost { calls: 1, device_total: time, device_self: time, ..Cost::default() };
            operators.entry(None).or_default().add(cost, scope.profile.device_step(id));
        }
    }

    let text = |id: StrId| trace.strings[id].to_owned();
    Tables {
        by_name: rows(scope, operators),
        by_shape: costliest(by_shape, detail_rows, Cost::sort_key)
            .map(|((name, shapes), cost)| OperatorShapeRow {
                name: text(name),
                input_shapes: trace.shapes[shapes].to_string(),
                times: cost.times(),
            })
            .collect(),
        by_stack: costliest(by_stack, detail_rows, Cost::sort_key)
            .map(|((name, stack), cost)| OperatorStackRow {
                name: text(name),
                stack: stacks.frames(stack),
                times: cost.times(),
            })
            .collect(),
        annotations: rows(scope, annotations),
    }
}

fn rows(scope: &Scope, groups: FxHashMap<Option<StrId>, OperatorTotals>) -> Vec<OperatorRow> {
    let name = |name: Option<StrId>| name.map_or(NO_OPERATOR, |name| &scope.trace.strings[name]);
    let named = groups.into_iter().map(|(key, group)| (name(key), group));
    costliest(named, usize::MAX, |group| group.cost.sort_key())
        .map(|(name, group)| OperatorRow {
            name: name.to_owned(),
            times: group.cost.times(),
            calls_per_step: group.host.calls_per_step(&scope.counted),
            host_per_step: group.host.per_step(&scope.counted),
            device_per_step: group.device.per_step(&scope.counted),
        })
        .collect()
}

#[derive(Clone, Copy, Default)]
struct Cost {
    calls: u64,
    host_total: Nanos,
    host_self: Nanos,
    device_total: Nanos,
    device_self: Nanos,
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.host_total += other.host_total;
        self.host_self += other.host_self;
        self.device_total += other.device_total;
        self.device_self += other.device_self;
    }

    /// Device time comes first, since where there is a device the host mostly runs ahead of it.
    fn sort_key(&self) -> (Nanos, Nanos) {
        (self.device_self, self.host_self)
    }

    fn times(self) -> OperatorTimes {
        OperatorTimes {
            calls: self.calls,
            host_total_us: self.host_total.micros(),
            host_self_us: self.host_self.micros(),
            device_total_us: self.device_total.micros(),
            device_self_us: self.device_self.micros(),
        }
    }
}

#[derive(Default)]
struct OperatorTotals {
    cost: Cost,
    host: StepSums,
    device: StepSums,
}

impl OperatorTotals {
    fn add(&mut self, cost: Cost, step: Option<usize>) {
        self.cost.add(cost);
        self.host.add(step, cost.host_self);
        self.device.add(step, cost.device_self);
    }
}

/// What each host event cost.
struct Costs {
    host_self: Column<HostId, Nanos>,
    device_total: Column<HostId, Nanos>,
    device_self: Column<HostId, Nanos>,
    /// Whether it is an only child with its parent's name: one call that was dispatched twice.
    is_folded: Column<HostId, bool>,
}

impl Costs {
    fn new(trace: &Trace) -> Self {
        let host = &trace.host;
        let (mut host_self, is_folded) = (self_times(trace), folded(trace));
        let mut device_self: Column<HostId, Nanos> = vec![Nanos::ZERO; host.len()].into();
        for id in trace.device.ids() {
            if let Some(launch) = trace.device.launch[id] {
                device_self[launch] += trace.device.duration(id);
            }
        }
        let mut device_total = device_self.clone();
        for id in host.ids().rev() {
            let Some(parent) = host.parent[id] else { continue };
            device_total[parent] = device_total[parent] + device_total[id];
            if is_folded[id] || host.kind[id] != HostKind::Operator {
                device_self[parent] = device_self[parent] + device_self[id];
            }
            if is_folded[id] {
                host_self[parent] = host_self[parent] + host_self[id];
            }
        }
        Self { host_self, device_total, device_self, is_folded }
    }

    fn of(&self, trace: &Trace, id: HostId) -> Cost {
        Cost {
            calls: 1,
            host_total: trace.host.duration(id),
            host_self: self.host_self[id],
            device_total: self.device_total[id],
            device_self: self.device_self[id],
        }
    }
}

/// Each event's time outside its children, which can overlap one another.
fn self_times(trace: &Trace) -> Column<HostId, Nanos> {
    let host = &trace.host;
    let mut times: Column<HostId, Nanos> = host.ids().map(|id| host.duration(id)).collect();
    let mut covered_until = host.start.clone();
    for id in host.ids() {
        if let Some(parent) = host.parent[id].filter(|&parent| host.end[id] > covered_until[parent])
        {
            times[parent] -= host.end[id] - host.start[id].max(covered_until[parent]);
            covered_until[parent] = host.end[id];
        }
    }
    times
}

fn folded(trace: &Trace) -> Column<HostId, bool> {
    let host = &trace.host;
    let mut children: Column<HostId, u8> = vec![0; host.len()].into();
    for id in host.ids().filter(|&id| host.kind[id] != HostKind::Runtime) {
        if let Some(parent) = host.parent[id] {
            children[parent] = children[parent].saturating_add(1);
        }
    }
    let repeats =
        |id, parent| host.name[id] == host.name[parent] && host.kind[id] == host.kind[parent];
    host.ids()
        .map(|id| {
            host.parent[id].is_some_and(|parent| children[parent] == 1 && repeats(id, parent))
        })
        .collect()
}
