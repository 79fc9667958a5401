//! Written traces of GPU jobs, which cannot be recorded here. Recorded jobs are in tests/jobs.

mod account;
mod baseline;
mod calls;
mod groups;
mod links;
mod matching;
mod schedule;
mod stragglers;

use std::ops::Range;

use serde_json::{Value, json};

use crate::written_trace::WrittenTrace;
use crate::{Options, Run};

const ALL_REDUCE: &str =
    "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)";
const SEND_RECV: &str = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)";

pub(crate) fn run_with(traces: impl IntoIterator<Item = WrittenTrace>, options: &Options) -> Run {
    let folder = tempfile::tempdir().unwrap();
    for (index, trace) in traces.into_iter().enumerate() {
        trace.save(folder.path().join(format!("{index}.json")));
    }
    let mut runs = crate::analyze(folder.path(), options).unwrap().runs;
    assert_eq!(runs.len(), 1);
    runs.remove(0)
}

pub(crate) fn run_of(traces: impl IntoIterator<Item = WrittenTrace>) -> Run {
    run_with(traces, &Options::default())
}

fn warnings(run: &Run) -> Vec<&str> {
    run.warnings.iter().map(|warning| warning.code.name()).collect()
}

/// What PyTorch records of a call on `elements` floats.
fn described(name: &str, group: &str, ranks: &[u32], elements: u64) -> Value {
    json!({
        "Collective name": name, "dtype": "Float", "In msg nelems": elements, "Out msg nelems": elements,
        "Process Group Name": group, "Process Group Ranks": format!("{ranks:?}"), "Group size": ranks.len(),
    })
}

impl WrittenTrace {
    /// Sets the rank's clock this many microseconds ahead.
    fn clock_ahead(self, us: i64) -> Self {
        self.header("baseTimeNanoseconds", json!(1_000_000_000 + us * 1000))
    }

    /// An all-reduce as older traces have it: shapes on the host's span, and nothing on the kernel.
    fn all_reduce(self, elements: u64, time: Range<i64>) -> Self {
        self.annotation("nccl:all_reduce", time.start - 4..time.start - 1)
            .args(json!({"Input Dims": [[elements]], "Input type": ["float"]}))
            .launch(time.start - 3..time.start - 2)
            .on_stream(0, 20)
            .kernel(ALL_REDUCE, time)
    }

    /// A kernel that says what it does, as in newer traces.
    fn described_kernel(self, args: Value, time: Range<i64>) -> Self {
        self.launch(time.start - 3..time.start - 2)
            .on_stream(0, 20)
            .kernel(ALL_REDUCE, time)
            .args(args)
    }

    fn compute(self, operator: &str, time: Range<i64>) -> Self {
        self.operator(operator, time.start - 4..time.start - 1)
            .launch(time.start - 3..time.start - 2)
            .on_stream(0, 7)
            .kernel("gemm", time)
    }
}

/// Four ranks that compute for 10 ms, or rank 2 for `delay` more, and then make `calls` all-reduces.
fn data_parallel_job(delay: i64, calls: i64, elements: u64, transfer: i64) -> Vec<WrittenTrace> {
    let step_us = 10_020 + delay + calls * (transfer + 10);
    let rank = |rank| {
        (0..6).fold(WrittenTrace::of_rank(rank, 4), |trace, step| {
            let start = i64::from(step) * step_us;
            let computed = start + 10_010 + if rank == 2 { delay } else { 0 };
            let trace =
                trace.step(step, start..start + step_us).compute("aten::mm", start + 10..computed);
            (0..calls).fold(trace, |trace, call| {
                let all_there = start + 10_020 + delay + call * (transfer + 10);
                let arrival = if call == 0 { computed + 10 } else { all_there };
                trace.all_reduce(elements, arrival..all_there + transfer)
            })
        })
    };
    (0..4).map(rank).collect()
}
