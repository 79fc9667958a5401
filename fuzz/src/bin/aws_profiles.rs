//! Any text gives a profile whose values are trimmed parts of that text.

#![no_main]

// The public way to this reader goes on to a request, so its source is compiled here.
#[allow(dead_code, reason = "only the parser is fuzzed")]
#[path = "../../../crates/sources/src/cloud/aws_profile.rs"]
mod aws_profile;

fn variable(_: &[&str]) -> Option<String> {
    None
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    for (name, key) in [("default", "aws_access_key_id"), ("other", "region")] {
        if let Some(value) = aws_profile::Profile::parse(&text, name).get(key) {
            assert!(text.contains(&value) && value.trim() == value);
        }
    }
});
