//! The lines of a watched job's ranks give either an error or a page.

#![no_main]

use rankwise_ui::{Library, Opening};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    for (rank, lines) in rankwise_fuzz::files(bytes).take(4).enumerate() {
        std::fs::write(folder.path().join(format!("rank{rank}.jsonl")), lines).unwrap();
    }
    if let Ok(library) = Library::open(&[&folder], &Default::default(), &Default::default()) {
        let _ = library.write_html(std::io::sink(), Opening::Overview);
    }
});
