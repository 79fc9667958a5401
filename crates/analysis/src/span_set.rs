//! Arithmetic on sets of instants.

use rankwise_trace::{Cursor, Nanos, Span};

/// `part / whole`, or `None` if the whole is nothing.
pub(crate) fn share(part: Nanos, whole: Nanos) -> Option<f64> {
    (whole > Nanos::ZERO).then(|| part.0 as f64 / whole.0 as f64)
}

/// A set of instants. Collect spans into one, in any order, to get their union.
#[derive(Clone, Debug, Default)]
pub(crate) struct SpanSet {
    /// In order, none empty and none touching another.
    parts: Vec<Span>,
    /// The total length up to the end of each part, so that a window costs two searches.
    running_total: Vec<Nanos>,
    cursor: Cursor,
}

impl SpanSet {
    pub(crate) fn parts(&self) -> &[Span] {
        &self.parts
    }

    /// From its first instant to its last.
    pub(crate) fn hull(&self) -> Option<Span> {
        Some(self.parts.first()?.hull(*self.parts.last()?))
    }

    /// The unbroken stretch that holds `time`, ends included.
    pub(crate) fn part_at(&self, time: Nanos) -> Option<Span> {
        let part = *self.parts.get(self.count(|part| part.end < time))?;
        (part.start <= time).then_some(part)
    }

    pub(crate) fn duration(&self) -> Nanos {
        self.running_total.last().copied().unwrap_or_default()
    }

    /// How much of `window` the set covers.
    pub(crate) fn duration_within(&self, window: Span) -> Nanos {
        let before = self.duration_before(window.start);
        self.duration_before(window.end) - before
    }

    /// How much of `windows` the set covers.
    pub(crate) fn duration_within_all(&self, windows: &Self) -> Nanos {
        windows.parts.iter().map(|&window| self.duration_within(window)).sum()
    }

    fn duration_before(&self, time: Nanos) -> Nanos {
        match self.count(|part| part.start < time).checked_sub(1) {
            Some(last) => self.running_total[last] - (self.parts[last].end.max(time) - time),
            None => Nanos::ZERO,
        }
    }

    /// The number of leading parts that pass.
    fn count(&self, is_before: impl Fn(&Span) -> bool) -> usize {
        self.cursor.partition_point(&self.parts, is_before)
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        let (mut merged, mut others) = (SpanSetBuilder::default(), other.parts.iter().peekable());
        for part in &self.parts {
            while let Some(earlier) = others.next_if(|other| other.start < part.start) {
                merged.add(*earlier);
            }
            merged.add(*part);
        }
        others.for_each(|later| merged.add(*later));
        merged.finish()
    }

    pub(crate) fn difference(&self, other: &Self) -> Self {
        let mut kept = SpanSetBuilder::default();
        for part in &self.parts {
            let first = other.count(|cut| cut.end <= part.start);
            let mut start = part.start;
            for cut in other.parts[first..].iter().take_while(|cut| cut.start < part.end) {
                kept.add(Span { start, end: cut.start });
                start = cut.end;
            }
            kept.add(Span { start, end: part.end });
        }
        kept.finish()
    }
}

impl FromIterator<Span> for SpanSet {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut builder = SpanSetBuilder::default();
        spans.into_iter().for_each(|span| builder.add(span));
        builder.finish()
    }
}

/// Gathers the spans of a [`SpanSet`]. Nested ones that come in order take no room.
#[derive(Default)]
pub(crate) struct SpanSetBuilder(Vec<Span>);

impl SpanSetBuilder {
    pub(crate) fn add(&mut self, span: Span) {
        match self.0.last_mut() {
            _ if span.end <= span.start => {}
            Some(last) if (last.start..=last.end).contains(&span.start) => *last = last.hull(span),
            _ => self.0.push(span),
        }
    }

    pub(crate) fn finish(self) -> SpanSet {
        let mut parts = self.0;
        // The stable sort merges runs that are already in order, as each thread's and stream's are.
        parts.sort_by_key(|part| part.start);
        parts.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                *last = last.hull(*next);
            }
            touches
        });
        parts.shrink_to_fit();
        let mut total = Nanos::ZERO;
        let running_total = parts.iter().map(|part| {
            total += part.duration();
            total
        });
        SpanSet { running_total: running_total.collect(), parts, cursor: Cursor::default() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn spans() -> impl Strategy<Value = Vec<Span>> {
        prop::collection::vec(
            (0..50i64, 0..14i64)
                .prop_map(|(at, length)| Span { start: Nanos(at), end: Nanos(at + length) }),
            0..9,
        )
    }

    /// The same set as one bit per instant.
    fn bits(spans: &[Span]) -> u64 {
        spans
            .iter()
            .flat_map(|part| part.start.0..part.end.0)
            .fold(0, |bits, instant| bits | 1 << instant)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_counting_instants(a in spans(), b in spans()) {
            let (left, right): (SpanSet, SpanSet) = (a.iter().copied().collect(), b.iter().copied().collect());
            prop_assert!(left.parts().windows(2).all(|pair| pair[0].end < pair[1].start));
            prop_assert_eq!(left.duration().0, i64::from(bits(&a).count_ones()));
            prop_assert_eq!(bits(left.union(&right).parts()), bits(&a) | bits(&b));
            prop_assert_eq!(bits(left.difference(&right).parts()), bits(&a) & !bits(&b));
            prop_assert_eq!(left.duration_within_all(&right).0, i64::from((bits(&a) & bits(&b)).count_ones()));
        }
    }
}
