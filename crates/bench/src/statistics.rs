//! Figures over ranks and over iterations.

use rankwise_schema::{BenchRow, GroupFigures, Iterations, bandwidth_gbps};

/// Values in ascending order. There is at least one.
pub(crate) struct Sorted(Vec<f64>);

impl Sorted {
    /// `None` if there are no values.
    pub(crate) fn new(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        (!values.is_empty()).then_some(Self(values))
    }

    /// NumPy's default percentile, to the bit: it interpolates from the nearer neighbour.
    pub(crate) fn percentile(&self, percent: f64) -> f64 {
        let position = (self.0.len() - 1) as f64 * (percent / 100.0);
        let (below, above) = (self.0[position as usize], self.0[position.ceil() as usize]);
        match position.fract() {
            share if share < 0.5 => below + (above - below) * share,
            share => above - (above - below) * (1.0 - share),
        }
    }

    pub(crate) fn median(&self) -> f64 {
        self.percentile(50.0)
    }

    pub(crate) fn iterations(&self) -> Iterations {
        let count = self.0.len();
        let mean = self.0.iter().sum::<f64>() / count as f64;
        let variance = self.0.iter().map(|us| (us - mean).powi(2)).sum::<f64>() / count as f64;
        let mut figures = Iterations::default();
        figures.count = count;
        figures.best_us = self.percentile(0.0);
        figures.p25_us = self.percentile(25.0);
        figures.median_us = self.median();
        figures.p75_us = self.percentile(75.0);
        figures.p99_us = self.percentile(99.0);
        figures.worst_us = self.percentile(100.0);
        figures.variation = if mean > 0.0 { variance.sqrt() / mean } else { 0.0 };
        figures
    }
}

/// Each rank's mean time per call; `None` for a rank that did not communicate.
pub(crate) struct RankTimes(pub(crate) Vec<Option<f64>>);

impl RankTimes {
    pub(crate) fn percentile(&self, percent: f64) -> f64 {
        Sorted::new(self.0.iter().flatten().copied()).map_or(0.0, |us| us.percentile(percent))
    }

    /// The times of these ranks alone.
    pub(crate) fn only(&self, ranks: &[usize]) -> Self {
        let mut kept = vec![None; self.0.len()];
        ranks.iter().for_each(|&rank| kept[rank] = self.0[rank]);
        Self(kept)
    }

    /// The figures of one group's members alone.
    pub(crate) fn of_group(&self, members: &[usize], bytes: u64, bus_factor: f64) -> GroupFigures {
        let mut figures = GroupFigures::default();
        (figures.ranks, figures.bytes) = (members.len(), bytes);
        figures.p50_us = Self(members.iter().map(|&rank| self.0[rank]).collect()).percentile(50.0);
        figures.algbw_gbps = bandwidth_gbps(bytes, figures.p50_us).unwrap_or(0.0);
        figures.busbw_gbps = figures.algbw_gbps * bus_factor;
        figures
    }

    /// Sets the row's latencies and, from its `bytes`, its bandwidths.
    pub(crate) fn fill(self, row: &mut BenchRow, bus_factor: f64) {
        [row.min_us, row.p50_us, row.p75_us, row.p95_us, row.max_us] =
            [0.0, 50.0, 75.0, 95.0, 100.0].map(|percent| self.percentile(percent));
        row.algbw_gbps = bandwidth_gbps(row.bytes, row.p50_us).unwrap_or(0.0);
        row.busbw_gbps = row.algbw_gbps * bus_factor;
        row.slowest_rank = self.0.iter().position(|&us| us == Some(row.max_us));
        row.rank_us = self.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_equal_numpys() {
        // Written by tests/fixtures/percentiles.py.
        let cases: Vec<(Vec<f64>, [f64; 7])> =
            serde_json::from_str(include_str!("../tests/fixtures/percentiles.json")).unwrap();
        assert!(cases.len() > 10);
        for (values, expected) in cases {
            let sorted = Sorted::new(values).unwrap();
            let ours = [0.0, 25.0, 50.0, 75.0, 95.0, 99.0, 100.0].map(|p| sorted.percentile(p));
            assert_eq!(ours, expected);
        }
    }

    #[test]
    fn idle_ranks_are_left_out() {
        let mut row = BenchRow::default();
        row.bytes = 6000;
        RankTimes(vec![None, Some(4.0), None, Some(2.0)]).fill(&mut row, 1.5);
        assert_eq!([row.min_us, row.p50_us, row.p75_us, row.max_us], [2.0, 3.0, 3.5, 4.0]);
        assert_eq!((row.algbw_gbps, row.busbw_gbps, row.slowest_rank), (2.0, 3.0, Some(1)));
    }
}
