//! Reading lines that another core has just written.
//!
//! Such a loop waits on latency, not on bandwidth, and a prefetcher keeps only so many lines in
//! flight for each stream that it sees. So the kernels show it two.

use std::ops::Range;

/// The order in which to visit `blocks` blocks: a run from the first half, then one from the second.
/// Loop over each run; flattening them would cost a quarter of a kernel's instructions.
#[inline(always)]
pub(crate) fn two_streams(blocks: usize) -> impl Iterator<Item = Range<usize>> {
    const RUN: usize = 4;
    let pairs = blocks.div_ceil(2 * RUN);
    (0..2 * pairs).map(move |run| {
        let start = (run / 2 + run % 2 * pairs) * RUN;
        blocks.min(start)..blocks.min(start + RUN)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_streams_visit_each_block_once() {
        for blocks in 0..100 {
            let mut order: Vec<_> = two_streams(blocks).flatten().collect();
            order.sort_unstable();
            assert!(order.into_iter().eq(0..blocks));
        }
    }
}
