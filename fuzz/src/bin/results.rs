//! Benchmark results, and logs of nccl-tests or PARAM, give either an error or results that can be
//! saved and opened again.

#![no_main]

use rankwise_schema::BenchResults;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(results) = BenchResults::from_file("all_reduce.log", bytes) {
        let saved = serde_json::to_vec(&results).unwrap();
        assert_eq!(BenchResults::from_json(&saved).unwrap().rows.len(), results.rows.len());
    }
});
