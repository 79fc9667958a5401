//! Every table, and where in the report its rows and columns come from.

use serde::Serialize;
use serde_json::{Value, json};

use super::Combine::{Max, MeanBy, Min, Ratio, Same};
use super::column::{bytes, gbps, id, micros, plain, share};
use super::{Column, Role, Rows, TableKind, efficiency};
use crate::rank::Memory;
use crate::{RankReport, Run};

const COLLECTIVES: &str = "collective calls";
pub(super) const DEVICE_EVENTS: &str = "kernels or copies, recorded with ProfilerActivity.CUDA";
const KERNELS: &str = "kernels, recorded with ProfilerActivity.CUDA";
const CRITICAL_PATH: &str = "events in its steps";
const MEMORY_EVENTS: &str = "allocations, recorded with profile_memory=True";
const OPERATORS: &str = "operators, recorded with ProfilerActivity.CPU";
const OPERATOR_ORDER: &[&str] = &["device_self_us", "host_self_us"];

pub(super) const RANK: Column = id("rank");
const DEVICE: Column = id("device");
pub(super) const NAME: Column = plain("name").role(Role::Name);
pub(super) const CALLS: Column = plain("calls").summed();
const MEAN: Column = micros("mean_us").combined(Ratio("total_us", "calls"));
const OCCUPANCY: Column = share("occupancy_share").combined(MeanBy("total_us"));
const HOST_TOTAL: Column = micros("host_total_us").nested();
const HOST_SELF: Column = micros("host_self_us").summed();
const DEVICE_TOTAL: Column = micros("device_total_us").nested().absent_if_zero();
const DEVICE_SELF: Column = micros("device_self_us").summed().absent_if_zero();

/// A table may leave out `owners`, `order` and `groupable`.
pub(super) const DEFAULTS: TableKind = TableKind {
    name: "",
    about: "",
    needs: "",
    owners: &[],
    columns: &[],
    order: &[],
    groupable: true,
    fill: |_, _| {},
};

#[rustfmt::skip]
pub(super) const TABLES: &[TableKind] = &[
    TableKind {
        name: "findings",
        about: "What is worth fixing, most costly first",
        needs: "a figure that stands out",
        columns: &[
            plain("code"), plain("cause"), micros("stake_us_per_step"), share("step_share"), plain("table"),
            plain("evidence").role(Role::Sentences), plain("advice").role(Role::Sentences),
        ],
        fill: |run, rows| rows.add(&[], &run.findings),
        ..DEFAULTS
    },
    TableKind {
        name: "account",
        about: "What a step loses to each cause, including the waiting for it",
        needs: "time that is not useful",
        columns: &[
            plain("cause"), micros("us_per_step").summed(), share("step_share").summed(),
            micros("late_us_per_step"), micros("worst_step_us"), plain("ranks").role(Role::LongText),
        ],
        fill: |run, rows| rows.add(&[], &run.account.losses),
        ..DEFAULTS
    },
    TableKind {
        name: "account-by-rank",
        about: "Each rank's useful time, waiting and own losses in a step",
        needs: "a step",
        owners: &[RANK, id("stage")],
        columns: &[plain("part"), micros("us_per_step").summed()],
        fill: |run, rows| {
            for rank in &run.account.ranks {
                let losses = rank.losses.iter().map(|loss| (loss.cause.name(), loss.us_per_step));
                let parts = [("useful", rank.useful_us), ("waiting", rank.waiting_us)].into_iter().chain(losses);
                let parts: Vec<Value> = parts.map(|(part, us)| json!({"part": part, "us_per_step": us})).collect();
                rows.add(&[rank.rank.into(), rank.stage.into()], &parts);
            }
        },
        ..DEFAULTS
    },
    TableKind {
        name: "steps",
        about: "Where each step's time went",
        needs: "a step",
        owners: &[RANK],
        columns: &[
            id("step=name"), micros("duration_us").summed(), micros("breakdown.kernel_us").summed(),
            micros("breakdown.memcpy_us").summed(), micros("breakdown.memset_us").summed(),
            micros("breakdown.communication_us").summed(), micros("breakdown.runtime_us").summed(),
            micros("breakdown.data_loader_us").summed(), micros("breakdown.host_us").summed(),
            micros("breakdown.other_us").summed(), plain("cut_off"),
        ],
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.steps),
        ..DEFAULTS
    },
    TableKind {
        name: "overlap",
        about: "Total, overlapped and exposed communication in each step",
        needs: "a step",
        owners: &[RANK],
        columns: &[
            id("step=name"), micros("duration_us").summed(), micros("overlap.compute_us").summed(),
            micros("overlap.communication_us").summed(), micros("overlap.overlapped_us").summed(),
            micros("overlap.exposed_us").summed(),
        ],
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.steps),
        ..DEFAULTS
    },
    TableKind {
        name: "collectives",
        about: "Each collective call, matched across ranks",
        needs: COLLECTIVES,
        columns: &[
            id("step"), micros("start_us"), plain("op"), bytes("bytes").summed().key(), id("group"),
            plain("ranks"), id("last_rank"), micros("start_skew_us"), micros("waiting_us").summed(),
            micros("transfer_us").summed(), gbps("algbw_gbps"), gbps("busbw_gbps"),
        ],
        fill: |run, rows| rows.add(&[], &run.collectives),
        ..DEFAULTS
    },
    TableKind {
        name: "groups",
        about: "The process groups, and the parallelism that each serves",
        needs: COLLECTIVES,
        owners: &[id("group")],
        columns: &[plain("role"), plain("library"), plain("size"), plain("description"), plain("ranks").role(Role::LongText)],
        fill: |run, rows| run.groups.iter().zip(0..).for_each(|(group, at)| rows.add(&[at.into()], std::slice::from_ref(group))),
        ..DEFAULTS
    },
    TableKind {
        name: "stragglers",
        about: "The ranks that keep the others waiting",
        needs: "a rank that is later than its peers",
        columns: &[
            RANK, micros("cost_us_per_step"), plain("late_steps"), plain("steps"), plain("phase"),
            micros("phase_us_per_step"), micros("operator_us_per_step"), plain("operator"),
        ],
        fill: |run, rows| rows.add(&[], &run.stragglers),
        ..DEFAULTS
    },
    TableKind {
        name: "lateness",
        about: "Each rank's lateness, waiting and transfer in each step",
        needs: COLLECTIVES,
        columns: &[
            RANK, id("step"), CALLS, micros("lateness_us"), micros("waiting_us").summed(),
            micros("transfer_us").summed(), micros("blocked_us").summed(), micros("own_us").summed(),
        ],
        fill: |run, rows| rows.add(&[], &run.rank_steps),
        ..DEFAULTS
    },
    TableKind {
        name: "clocks",
        about: "How each rank's clock was aligned",
        needs: COLLECTIVES,
        columns: &[RANK, micros("offset_us"), plain("drift_ppm"), plain("anchors"), micros("spread_us")],
        fill: |run, rows| rows.add(&[], &run.clocks),
        ..DEFAULTS
    },
    TableKind {
        name: "baseline",
        about: "Collectives by size, against a benchmark",
        needs: "collective calls, and a benchmark given with --baseline",
        columns: &[
            plain("op"), plain("ranks"), bytes("bytes").key(), plain("calls"), micros("waiting_us"),
            micros("transfer_us"), micros("baseline_us"), micros("excess_us"),
        ],
        groupable: false,
        fill: |run, rows| run.baseline.iter().for_each(|split| rows.add(&[], &split.rows)),
        ..DEFAULTS
    },
    TableKind {
        name: "critical-path",
        about: "What lies on the critical path",
        needs: CRITICAL_PATH,
        columns: &[RANK, plain("part"), NAME, micros("path_us_per_step").summed(), share("path_share").summed()],
        fill: |run, rows| rows.add(&[], &run.critical_path.entries),
        ..DEFAULTS
    },
    TableKind {
        name: "critical-path-by-step",
        about: "What lies on each step's critical path",
        needs: CRITICAL_PATH,
        owners: &[id("step")],
        columns: &[RANK, plain("part"), NAME, micros("path_us=path_us_per_step").summed(), share("path_share")],
        fill: |run, rows| {
            for step in &run.critical_path.steps {
                rows.add(&[step.name.as_str().into()], &step.entries);
            }
        },
        ..DEFAULTS
    },
    TableKind {
        name: "operators",
        about: "Operators by name",
        needs: OPERATORS,
        owners: &[RANK],
        columns: &[NAME, CALLS, HOST_TOTAL, HOST_SELF, DEVICE_TOTAL, DEVICE_SELF],
        order: OPERATOR_ORDER,
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.operators),
        ..DEFAULTS
    },
    TableKind {
        name: "operators-by-shape",
        about: "Operators by name and input shapes",
        needs: "operators with shapes, recorded with record_shapes=True",
        owners: &[RANK],
        columns: &[
            NAME, CALLS, HOST_TOTAL, HOST_SELF, DEVICE_TOTAL, DEVICE_SELF,
            plain("input_shapes").role(Role::LongText),
        ],
        order: OPERATOR_ORDER,
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.operators_by_shape),
        ..DEFAULTS
    },
    TableKind {
        name: "operators-by-stack",
        about: "Operators by name and call stack",
        needs: "operators with call stacks, recorded with with_stack=True",
        owners: &[RANK],
        columns: &[
            NAME, CALLS, HOST_TOTAL, HOST_SELF, DEVICE_TOTAL, DEVICE_SELF, plain("stack").role(Role::Stack),
        ],
        order: OPERATOR_ORDER,
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.operators_by_stack),
        ..DEFAULTS
    },
    TableKind {
        name: "annotations",
        about: "Ranges marked with record_function",
        needs: "annotations, made with torch.profiler.record_function",
        owners: &[RANK],
        columns: &[NAME, CALLS, HOST_TOTAL, HOST_SELF, DEVICE_TOTAL],
        order: &["host_total_us"],
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.annotations),
        ..DEFAULTS
    },
    TableKind {
        name: "modules",
        about: "The nn.Module tree, forward and backward",
        needs: "calls of an nn.Module, recorded with with_stack=True",
        owners: &[RANK],
        columns: &[
            NAME, plain("depth").role(Role::Depth).key(), CALLS, HOST_TOTAL, HOST_SELF, DEVICE_TOTAL, DEVICE_SELF,
            micros("backward_host_us").nested(), micros("backward_device_us").nested().absent_if_zero(),
        ],
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.modules),
        ..DEFAULTS
    },
    TableKind {
        name: "kernels",
        about: "Kernels by name",
        needs: KERNELS,
        owners: &[RANK],
        columns: &[
            NAME, CALLS, micros("total_us").summed(), MEAN, micros("min_us").combined(Min),
            micros("max_us").combined(Max), plain("blocks_per_sm").combined(MeanBy("total_us")), OCCUPANCY,
            plain("tensor_cores").combined(Same),
        ],
        order: &["total_us"],
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.kernels),
        ..DEFAULTS
    },
    TableKind {
        name: "kernels-by-launch",
        about: "Kernels by name, launch properties and operator",
        needs: KERNELS,
        owners: &[RANK],
        columns: &[
            NAME, CALLS, micros("total_us").summed(), MEAN, plain("grid"), plain("block"), plain("registers"),
            bytes("shared_memory_bytes"), OCCUPANCY, plain("operator"),
        ],
        order: &["total_us"],
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.kernels_by_launch),
        ..DEFAULTS
    },
    efficiency::CLASSES,
    efficiency::ROOFLINE,
    efficiency::UTILIZATION,
    efficiency::COUNTERS,
    TableKind {
        name: "copies",
        about: "Copies and fills, with their bandwidth",
        needs: "copies or fills, recorded with ProfilerActivity.CUDA",
        owners: &[RANK],
        columns: &[
            NAME, CALLS, micros("total_us").summed(), bytes("bytes").summed().key(),
            gbps("bandwidth_gbps").combined(MeanBy("total_us")),
        ],
        order: &["total_us"],
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.copies),
        ..DEFAULTS
    },
    TableKind {
        name: "devices",
        about: "How well each device was used",
        needs: DEVICE_EVENTS,
        owners: &[RANK],
        columns: &[
            id("device=id"), NAME, share("utilization.busy_share"), share("utilization.compute_share"),
            share("utilization.communication_share"), share("utilization.sm_efficiency_share"),
            share("utilization.occupancy_share"), share("utilization.tensor_core_share"),
        ],
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.devices),
        ..DEFAULTS
    },
    TableKind {
        name: "idle",
        about: "Why each device had nothing to do",
        needs: DEVICE_EVENTS,
        owners: &[RANK],
        columns: &[
            id("device=id"), micros("idle.total_us").summed(), micros("idle.host_wait_us").summed(),
            micros("idle.synchronization_us").summed(), micros("idle.between_kernels_us").summed(),
            micros("idle.other_us").summed(),
        ],
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.devices),
        ..DEFAULTS
    },
    TableKind {
        name: "launches",
        about: "Launch delay and queue length on each device",
        needs: DEVICE_EVENTS,
        owners: &[RANK],
        columns: &[
            id("device=id"), plain("launches.calls").summed(), micros("launches.call_mean_us"),
            micros("launches.delay_p50_us"), micros("launches.delay_p95_us"), micros("launches.delay_max_us"),
            plain("queue_mean=launches.queue.mean"), plain("queue_max=launches.queue.max"),
        ],
        fill: |run, rows| of_ranks(run, rows, |rank| &rank.devices),
        ..DEFAULTS
    },
    TableKind {
        name: "streams",
        about: "Work and queue length on each stream",
        needs: DEVICE_EVENTS,
        owners: &[RANK, DEVICE],
        columns: &[
            id("stream"), plain("events").summed(), micros("busy_us").summed(), plain("queue_mean=queue.mean"),
            plain("queue_max=queue.max"),
        ],
        fill: |run, rows| {
            for rank in &run.ranks {
                for device in &rank.devices {
                    rows.add(&[rank.rank.into(), device.id.into()], &device.streams);
                }
            }
        },
        ..DEFAULTS
    },
    TableKind {
        name: "memory",
        about: "The peak of memory on each device",
        needs: MEMORY_EVENTS,
        owners: &[RANK, DEVICE],
        columns: &[
            bytes("peak_bytes"), bytes("peak_reserved_bytes"), bytes("capacity_bytes"), micros("peak_time_us"),
            id("peak_step"), plain("peak_operator"),
        ],
        fill: |run, rows| of_memory(run, rows, std::slice::from_ref),
        ..DEFAULTS
    },
    TableKind {
        name: "memory-at-peak",
        about: "What was alive at the peak, by operator",
        needs: "allocations with addresses, recorded with profile_memory=True",
        owners: &[RANK, DEVICE],
        columns: &[NAME, plain("blocks").summed(), bytes("bytes").summed().key()],
        order: &["bytes"],
        fill: |run, rows| of_memory(run, rows, |memory| &memory.alive_at_peak),
        ..DEFAULTS
    },
    TableKind {
        name: "memory-over-time",
        about: "Allocated and reserved memory over time",
        needs: MEMORY_EVENTS,
        owners: &[RANK, DEVICE],
        columns: &[micros("time_us"), bytes("allocated_bytes"), bytes("reserved_bytes")],
        groupable: false,
        fill: |run, rows| of_memory(run, rows, |memory| &memory.curve),
        ..DEFAULTS
    },
    TableKind {
        name: "allocations",
        about: "Allocations by operator",
        needs: MEMORY_EVENTS,
        owners: &[RANK, DEVICE],
        columns: &[
            NAME, plain("allocations").nested(), bytes("allocated_bytes").nested(), bytes("net_bytes").nested(),
            plain("self_allocations").summed(), bytes("self_allocated_bytes").summed(),
            bytes("self_net_bytes").summed(),
        ],
        order: &["allocated_bytes"],
        fill: |run, rows| of_memory(run, rows, |memory| &memory.operators),
        ..DEFAULTS
    },
];

fn of_ranks<T: Serialize>(run: &Run, rows: &mut Rows, items: fn(&RankReport) -> &[T]) {
    for rank in &run.ranks {
        rows.add(&[rank.rank.into()], items(rank));
    }
}

fn of_memory<T: Serialize>(run: &Run, rows: &mut Rows, items: fn(&Memory) -> &[T]) {
    for rank in &run.ranks {
        for memory in &rank.memory {
            let device = memory.device.map_or(Value::from("host"), Value::from);
            rows.add(&[rank.rank.into(), device], items(memory));
        }
    }
}
