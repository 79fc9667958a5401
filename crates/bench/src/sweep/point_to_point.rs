//! PARAM's four point-to-point tests: ping, ping-pong, one-way and two-way bandwidth.

use rankwise_schema::{BenchRow, PointToPoint, Timing, bandwidth_gbps};

use crate::error::Result;
use crate::pattern::{GroupPlace, Lane, Pattern, Shape, Task, calls};
use crate::session::Session;
use crate::statistics::RankTimes;
use crate::timing::{Pace, Workload};

/// The messages that the tests are made of.
pub(crate) struct Exchanges {
    ping: Pattern,
    pong: Pattern,
    one_way: Pattern,
    two_way: Pattern,
    /// Ends a window, so that the sender's time includes delivery.
    receipt: Pattern,
    window: usize,
}

impl Exchanges {
    /// `ping` holds one message from each source to its destination.
    pub(crate) fn new(ping: &Pattern, window: usize) -> Self {
        let Shape::Messages { count, ref edges, .. } = ping.shape else {
            unreachable!("a ping is made of messages");
        };
        let back: Vec<_> = edges.iter().map(|&(from, to)| (to, from)).collect();
        let messages = |count, edges, window| Pattern {
            shape: Shape::Messages { count, edges, window },
            ..ping.clone()
        };
        Self {
            ping: ping.clone(),
            pong: messages(count, back.clone(), 1),
            one_way: messages(count, edges.clone(), window),
            two_way: messages(count, [&edges[..], &back].concat(), window),
            receipt: messages(1, back, 1),
            window,
        }
    }

    /// This rank's tasks in the ping, ping-pong, one-way and two-way tests.
    pub(crate) fn tests(&self, place: GroupPlace) -> [Vec<Task<'_>>; 4] {
        let (first, second) = (Lane::FIRST, Lane::SECOND);
        [
            [self.ping.task(place, first), None],
            [self.ping.task(place, first), self.pong.task(place, first)],
            [self.one_way.task(place, first), self.receipt.task(place, second)],
            [self.two_way.task(place, first), self.receipt.task(place, second)],
        ]
        .map(|tasks| tasks.into_iter().flatten().collect())
    }

    /// Fills in a row that has its name and size, and returns the times of the ping.
    pub(super) fn measure(
        &self,
        session: &mut Session<'_>,
        place: GroupPlace,
        pace: &Pace,
        checks: usize,
        row: &mut BenchRow,
    ) -> Result<RankTimes> {
        let pace = Pace { budget: pace.budget / 4, ..*pace };
        let bytes = row.bytes;
        let mut measure = |tasks: &[Task<'_>], timing| {
            session.prepare_for_timing(tasks)?;
            Workload { calls: &calls(tasks), overlap: false, timing, bytes }.measure(session, &pace)
        };
        let tests = self.tests(place);
        let ping = measure(&tests[0], Timing::AfterBarrier)?;
        let ping_pong = measure(&tests[1], Timing::AfterBarrier)?.ranks;
        let one_way = measure(&tests[2], Timing::BackToBack)?.ranks;
        let two_way = measure(&tests[3], Timing::BackToBack)?.ranks;

        // The mean over ranks, and the sum over pairs, in which both ends report each pair.
        let bandwidths = |times: RankTimes, bytes| {
            let of_rank = |us: f64| bandwidth_gbps(bytes, us / self.window as f64);
            let each: Vec<f64> = times.0.into_iter().flatten().filter_map(of_rank).collect();
            let sum: f64 = each.iter().sum();
            (sum / each.len().max(1) as f64, sum / 2.0)
        };
        let mut figures = PointToPoint::default();
        figures.window = self.window;
        [figures.ping_pong_p50_us, figures.ping_pong_p75_us, figures.ping_pong_p95_us] =
            [50.0, 75.0, 95.0].map(|percent| ping_pong.percentile(percent));
        (figures.one_way_gbps, figures.total_one_way_gbps) = bandwidths(one_way, bytes);
        (figures.two_way_gbps, figures.total_two_way_gbps) = bandwidths(two_way, 2 * bytes);
        row.pt2pt = Some(figures);
        row.iterations = ping.iterations;

        for test in [&tests[0], &tests[3]] {
            let verdict = session.check_rounds(&test[..test.len().min(1)], checks)?;
            row.wrong = verdict.map(|verdict| verdict.wrong + row.wrong.unwrap_or(0));
        }
        Ok(ping.ranks)
    }
}
