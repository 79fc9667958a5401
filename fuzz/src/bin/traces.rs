//! The profiler's JSON gives either an error, or traces whose links hold and that can be analysed.

#![no_main]

use rankwise_analysis::{Digest, Options, Profile, Report, Source};
use rankwise_trace::Trace;

fn check_links(trace: &Trace) {
    let (host, device) = (&trace.host, &trace.device);
    for id in host.ids() {
        assert!(host.start[id] <= host.end[id]);
        assert!(host.parent[id].is_none_or(|parent| host.span(parent).contains(host.span(id))));
        trace.arguments(id).for_each(drop);
    }
    for id in device.ids() {
        if let Some((launch, correlation)) = device.launch[id].zip(device.correlation(id)) {
            assert_eq!(host.correlation(launch), Some(correlation));
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = Options::default();
    let files: Vec<_> = rankwise_fuzz::files(bytes).collect();
    let digest = |(rank, bytes): (usize, &&[u8])| {
        let trace = Trace::from_bytes(bytes).ok()?;
        check_links(&trace);
        let path = format!("/job/rank{rank}.json");
        let profile = Profile::new(trace, &path, &options);
        Some((Digest::new(&profile, &Source::named(path), files.len(), &options), ()))
    };
    let digests = files.iter().enumerate().filter_map(digest).collect();
    let _ = Report::from_digests(digests, Vec::new(), &options);
});
