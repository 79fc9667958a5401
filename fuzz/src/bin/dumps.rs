//! Flight Recorder dumps, as pickles or as JSON, give either an error or a report.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let dumps = rankwise_hang::Dumps::default();
    for (rank, file) in rankwise_fuzz::files(bytes).enumerate() {
        rankwise_fuzz::check_pickle(file);
        dumps.add(&format!("dump_{rank}"), Ok(file));
    }
    let _ = dumps.diagnose();
});
