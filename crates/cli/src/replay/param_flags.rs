//! The flags of PARAM's replay that ask for what happens anyway, or have another form here.

use clap::{Arg, ArgAction};

const SAVE: &str = "give --save FILE, which has each rank's time for each kind of call";

pub(super) fn args() -> impl Iterator<Item = Arg> {
    let flag = |name| Arg::new(name).long(name).hide(true);
    let usual =
        ["use-one-trace", "auto-shrink", "do-warm-up", "reuse-tensors", "disable-parallel-read"];
    let usual = usual.map(|name| flag(name).action(ArgAction::SetTrue));
    let unneeded = ["trace-type", "log", "log-level"].map(flag);
    let replaced = [
        ("trace-path", "give the path alone, as in rankwise replay PATH"),
        ("output-path", SAVE),
        ("output-ranks", SAVE),
        ("colls-per-batch", "give --gaps, which reports the time of a whole step"),
    ];
    let replaced =
        replaced.map(|(name, advice)| flag(name).value_parser(move |_: &str| Err::<(), _>(advice)));
    usual.into_iter().chain(unneeded).chain(replaced)
}
