//! Every kernel, on every instruction set of this machine, against plain scalar code.

mod adasum;
mod buffer;
mod digests;
mod quantise;
mod reduce;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
