//! Warm-up, the choice of an iteration count, and the timed run itself.

use std::time::{Duration, Instant};

use rankwise_schema::{Iterations, Timing};

use crate::error::Result;
use crate::session::{Session, microseconds};
use crate::statistics::{RankTimes, Sorted};
use crate::{Block, GroupId, RankCall};

/// From this size up, reading the clock after each call costs under 1% of the call. Below it, the
/// block is timed without interruption and single iterations are timed in a second pass.
const CLOCK_IS_FREE_BYTES: u64 = 256 << 10;
const MOST_SECOND_PASS_ITERATIONS: usize = 2000;
const FEWEST_CHOSEN_ITERATIONS: usize = 3;
const MOST_CHOSEN_ITERATIONS: usize = 1 << 20;
/// The warm-up when the iteration count is given and the warm-up is not, as in PARAM.
pub(crate) const DEFAULT_WARMUP: usize = 5;

/// How long to keep making calls.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub(crate) warmup: Option<usize>,
    /// `None` picks the count that takes about `budget`.
    pub(crate) iterations: Option<usize>,
    pub(crate) calls_per_iteration: usize,
    pub(crate) budget: Duration,
    pub(crate) graph_launches: usize,
    /// The first iterations, which the figures of single iterations leave out.
    pub(crate) skipped: usize,
}

/// The calls that make up one timed unit on this rank.
pub(crate) struct Workload<'a> {
    /// Empty on a rank that does not communicate, but for the barrier if that is timed.
    pub(crate) calls: &'a [RankCall],
    pub(crate) overlap: bool,
    pub(crate) timing: Timing,
    /// The row's size, which is the same on every rank.
    pub(crate) bytes: u64,
}

pub(crate) struct Measured {
    pub(crate) ranks: RankTimes,
    pub(crate) iterations: Option<Iterations>,
    /// Packing and unpacking within a quantised call, at the 95th percentile over ranks.
    pub(crate) quantising_us: [f64; 2],
    /// The host's part of a call on a GPU, on the median rank.
    pub(crate) issue_us: Option<f64>,
}

impl Workload<'_> {
    /// Measures on all ranks together.
    pub(crate) fn measure(&self, session: &mut Session<'_>, pace: &Pace) -> Result<Measured> {
        let warmup = pace.warmup.unwrap_or(pace.iterations.map_or(1, |_| DEFAULT_WARMUP));
        // NCCL connects during a first call, which a graph cannot capture.
        let warmup = warmup.max(pace.graph_launches.min(1));
        if warmup > 0 {
            self.run(session, &Pace { graph_launches: 0, ..*pace }, warmup, false)?;
        }
        let iterations = match pace.iterations {
            Some(iterations) => iterations,
            None => self.choose_iterations(session, pace)?,
        };

        let each = self.timing == Timing::AfterBarrier || self.bytes >= CLOCK_IS_FREE_BYTES;
        let mut laps = self.run(session, pace, iterations, each)?;
        let per_call = |time| microseconds(time) / pace.calls_per_iteration as f64;
        let mean_us = per_call(laps.iter().sum()) / iterations as f64;
        let [packing, unpacking] = session.quantising_times().map(microseconds);
        let issue_us = session.issuing_time().map(|time| per_call(time) / iterations as f64);
        if !each {
            laps = self.run(session, pace, iterations.min(MOST_SECOND_PASS_ITERATIONS), true)?;
        }

        let own_us: Vec<f64> = laps.into_iter().map(per_call).collect();
        let slowest_us = session.share_each(&own_us, f64::max)?;
        let communicates = self.calls.len() > usize::from(self.timing == Timing::WithBarrier);
        let issuing = session.share_times(issue_us.filter(|_| communicates))?;
        Ok(Measured {
            issue_us: issue_us.map(|_| issuing.percentile(50.0)),
            ranks: session.share_times(communicates.then_some(mean_us))?,
            iterations: Sorted::new(slowest_us.into_iter().skip(pace.skipped))
                .map(|sorted| sorted.iterations()),
            quantising_us: [
                session.share_times(Some(packing))?.percentile(95.0),
                session.share_times(Some(unpacking))?.percentile(95.0),
            ],
        })
    }

    /// Returns the time of `each` iteration, or one time for all.
    fn run(
        &self,
        session: &mut Session<'_>,
        pace: &Pace,
        iterations: usize,
        each: bool,
    ) -> Result<Vec<Duration>> {
        let barrier = (self.timing == Timing::AfterBarrier).then_some(GroupId::WORLD);
        let laps = if each || barrier.is_some() { iterations } else { 1 };
        let repeats = iterations / laps * pace.calls_per_iteration;
        let block = Block {
            overlap: self.overlap,
            barrier,
            laps,
            repeats,
            graph_launches: pace.graph_launches,
            ..Block::once(self.calls)
        };
        if laps == 1 {
            // The backend gets ready first and meets the others last, so they start together.
            return session.run(&Block { barrier: Some(GroupId::WORLD), ..block });
        }
        session.barrier()?;
        session.run(&block)
    }

    fn choose_iterations(&self, session: &mut Session<'_>, pace: &Pace) -> Result<usize> {
        let budget = pace.budget.as_secs_f64();
        let mut trial = |iterations| -> Result<f64> {
            let start = Instant::now();
            self.run(session, pace, iterations, false)?;
            session.largest(start.elapsed().as_secs_f64())
        };
        let mut iterations = 1;
        loop {
            let mut seconds = trial(iterations)?;
            // One stall must not pass for a slow call.
            if iterations < 256 && (budget / 20.0..1.0).contains(&seconds) {
                seconds = seconds.min(trial(iterations)?);
            }
            if seconds >= budget / 20.0 || iterations >= MOST_CHOSEN_ITERATIONS / 16 {
                let fitting = (iterations as f64 * budget / seconds) as usize;
                return Ok(fitting.clamp(FEWEST_CHOSEN_ITERATIONS, MOST_CHOSEN_ITERATIONS));
            }
            iterations *= 4;
        }
    }
}
