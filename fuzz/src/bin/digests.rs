//! The JSON inside a digest gives either an error, or digests that can be stored again.
//!
//! They are not analysed. The analysis trusts a digest whose checksum holds.

#![no_main]

use rankwise_analysis::Digest;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(digest) = serde_json::from_slice::<Digest>(bytes) {
        serde_json::to_vec(&digest).unwrap();
    }
});
