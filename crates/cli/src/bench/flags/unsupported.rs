//! Flags of PARAM and nccl-tests that change nothing here, and those that cannot be honoured.

use clap::Arg;

const NCCL_ONLY: &str = "it needs NCCL's own interface, which torch.distributed does not expose";

/// Each is refused unless its value is 0, which asks for what happens anyway.
const NEED_NCCL: [(&str, Option<char>); 8] = [
    ("use-nvshmem", None),
    ("stream_null", Some('y')),
    ("local_register", Some('R')),
    ("cta_policy", Some('x')),
    ("device_implementation", Some('D')),
    ("device_cta_count", Some('V')),
    ("host_rma_implementation", Some('H')),
    ("tuning", Some('U')),
];

const WITHOUT_EFFECT: [(&str, Option<char>); 17] = [
    // Ranks always connect at the start and side by side, and make their groups themselves.
    ("eager-init", None),
    ("init-device", None),
    ("parallel_init", Some('p')),
    ("use-ext-dist", None),
    ("use-ext-pg", None),
    // Each collective of a pair always has its own group.
    ("overlap-pair-pgs", None),
    // These choose the values in DLRM's batches, and its traffic depends only on their number.
    ("data-size", None),
    ("data-trace-file", None),
    ("data-trace-enable-padding", None),
    ("synthetic-data-folder", None),
    ("round-targets", None),
    ("rand-data-dist", None),
    ("rand-data-min", None),
    ("rand-data-max", None),
    ("rand-data-mu", None),
    ("rand-data-sigma", None),
    ("num-workers", None),
];

pub(super) fn args() -> impl Iterator<Item = Arg> {
    let flag = |(name, letter): (&'static str, Option<char>)| {
        let flag = Arg::new(name).long(name).short(letter).hide(true).allow_negative_numbers(true);
        flag.num_args(0..=1).default_missing_value("on")
    };
    let judge = |value: &str| if value == "0" { Ok(()) } else { Err(NCCL_ONLY) };
    let refused = NEED_NCCL.map(|names| flag(names).value_parser(judge));
    let model = flag(("model", None)).value_parser(["dlrm"]);
    refused.into_iter().chain(WITHOUT_EFFECT.map(flag)).chain([model])
}
