//! What `rankwise record` says of two windows. The Python tests record real jobs.

use crate::command::output;

fn compared(healthy: &str, later: &str, slowed_ms: u32) -> String {
    let arguments =
        format!("record --compare examples/{healthy} examples/{later} --slowed-by {slowed_ms}000");
    output(&arguments).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_window_that_missed_the_slowdown_names_no_cause() {
    // A step of `slow-loader` takes about 80 ms longer.
    let seen = compared("balanced", "slow-loader", 80);
    assert!(seen.contains("data loading") && !seen.contains("unknown"), "{seen}");
    for (later, slowed_ms) in [("balanced", 80), ("slow-loader", 1000)] {
        let missed = compared("balanced", later, slowed_ms);
        assert!(missed.contains("cause is unknown") && !missed.contains("loading"), "{missed}");
    }
}
