//! A schedule, PARAM's traces and execution traces give either an error or a valid schedule.

#![no_main]

use rankwise_bench::{ExecutionTrace, ParamTrace, shrink};
use rankwise_schema::Schedule;

fn from_param(files: &[&[u8]]) -> Option<Schedule> {
    let traces = files.iter().map(|file| ParamTrace::from_json(file).ok());
    match &traces.collect::<Option<Vec<_>>>()?[..] {
        [trace] => trace.schedule_for_all(trace.ranks().unwrap_or(2)).ok(),
        traces => ParamTrace::schedule(traces).ok(),
    }
}

fn from_execution_traces(files: &[&[u8]]) -> Option<Schedule> {
    let traces = files.iter().map(|&file| ExecutionTrace::read(file).ok());
    let traces = traces.collect::<Option<Vec<_>>>()?;
    let ranks = match &traces[..] {
        [trace] => trace.ranks().unwrap_or(2),
        traces => traces.len(),
    };
    ExecutionTrace::schedule(traces.into_iter().enumerate().collect(), ranks).ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let files: Vec<_> = rankwise_fuzz::files(bytes).collect();
    let stored = Schedule::from_json(bytes).ok();
    for schedule in [stored, from_param(&files), from_execution_traces(&files)].iter().flatten() {
        schedule.validate().unwrap();
        if let Ok(smaller) = shrink(schedule, 2) {
            smaller.validate().unwrap();
        }
    }
});
