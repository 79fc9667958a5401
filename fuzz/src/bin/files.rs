//! An archive or an export of Nsight Systems gives either an error or a report.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let _ = rankwise_analysis::analyze(&file, &Default::default());
});
