//! CUDA memory snapshots give either an error or a report.

#![no_main]

use rankwise_memory::{Report, Snapshot};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let read = |(rank, file)| {
        rankwise_fuzz::check_pickle(file);
        Snapshot::read(format!("rank{rank}.pickle"), file).ok()
    };
    let snapshots = rankwise_fuzz::files(bytes).enumerate().filter_map(read).collect();
    Report::new(vec![snapshots], Vec::new());
});
