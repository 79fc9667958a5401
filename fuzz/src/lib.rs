//! What the fuzz targets in `bin/` share. `scripts/fuzz` runs them.

use rankwise_pickle::{Document, MAX_DEPTH, Value};

/// The files in an input that stands for a whole job. `seeds.py` joins them in the same way.
pub fn files(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    const SEPARATOR: &[u8] = b"\n--next file--\n";
    let mut rest = Some(bytes);
    std::iter::from_fn(move || {
        let bytes = rest.take()?;
        let end = memchr::memmem::find(bytes, SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// Any bytes give either an error, or a document that can be walked to its end within the stated
/// depth.
pub fn check_pickle(bytes: &[u8]) {
    let Ok(document) = Document::read(bytes) else { return };
    let _ = document.walk(|top| visit(top, 0));
}

fn visit(value: Value, depth: usize) {
    assert!(depth <= MAX_DEPTH);
    let _ = (value.kind(), value.as_f64(), value.as_str(), value.as_bytes(), value.get("a"));
    value.items().for_each(|item| visit(item, depth + 1));
    value.entries().flat_map(<[_; 2]>::from).for_each(|item| visit(item, depth + 1));
}
