use std::ops::Range;

use rankwise_schema::DType;

use crate::Result;
use crate::error::require;

/// How a buffer is cut into one consecutive part per rank, in bytes.
#[derive(Clone, Debug)]
pub(crate) enum Parts {
    /// Every part has this length.
    Equal(usize),
    /// Where each part starts, and then where the last one ends.
    Uneven(Vec<usize>),
}

impl Parts {
    /// Cuts `bytes` of `dtype` elements into equal parts.
    #[inline]
    pub(crate) fn equal(dtype: DType, bytes: usize, ranks: usize) -> Result<Self> {
        let part = bytes / ranks;
        require!(
            part * ranks == bytes && part & (dtype.size() - 1) == 0,
            "{} elements cannot be cut into {ranks} equal parts",
            bytes / dtype.size()
        );
        Ok(Self::Equal(part))
    }

    /// Parts of `counts` elements of `dtype`.
    pub(crate) fn of_counts(dtype: DType, counts: &[usize], ranks: usize) -> Result<Self> {
        require!(counts.len() == ranks, "{} counts were given for {ranks} ranks", counts.len());
        let mut edges = vec![0usize; ranks + 1];
        for (rank, count) in counts.iter().enumerate() {
            edges[rank + 1] = edges[rank].saturating_add(count.saturating_mul(dtype.size()));
        }
        require!(
            isize::try_from(edges[ranks]).is_ok(),
            "the counts add up to more than fits in memory"
        );
        Ok(Self::Uneven(edges))
    }

    /// Cuts `bytes` as evenly as multiples of `unit` allow. The last parts may be short or empty.
    pub(crate) fn spread(bytes: usize, ranks: usize, unit: usize) -> Self {
        let part = bytes.div_ceil(ranks).next_multiple_of(unit);
        Self::Uneven((0..=ranks).map(|rank| bytes.min(rank * part)).collect())
    }

    pub(crate) fn of_lengths(lengths: impl Iterator<Item = usize>) -> Self {
        let ends = lengths.scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        Self::Uneven([0].into_iter().chain(ends).collect())
    }

    /// All `bytes` are the part of `owner`.
    pub(crate) fn only(owner: usize, bytes: usize, ranks: usize) -> Self {
        Self::of_lengths((0..ranks).map(|rank| if rank == owner { bytes } else { 0 }))
    }

    /// The parts of `buffer`. All are empty if it is, as on a rank that is not the root.
    pub(crate) fn cut<'a>(&self, mut buffer: &'a [u8], ranks: usize) -> Vec<&'a [u8]> {
        let next = |rank| buffer.split_off(..self.range(rank).len()).unwrap_or_default();
        (0..ranks).map(next).collect()
    }

    /// As [`cut`](Self::cut).
    pub(crate) fn cut_mut<'a>(&self, mut buffer: &'a mut [u8], ranks: usize) -> Vec<&'a mut [u8]> {
        let next = |rank| buffer.split_off_mut(..self.range(rank).len()).unwrap_or_default();
        (0..ranks).map(next).collect()
    }

    #[inline]
    pub(crate) fn range(&self, rank: usize) -> Range<usize> {
        match self {
            Self::Equal(length) => rank * length..(rank + 1) * length,
            Self::Uneven(edges) => edges[rank]..edges[rank + 1],
        }
    }

    /// The length of all `ranks` parts together.
    #[inline]
    pub(crate) fn total(&self, ranks: usize) -> usize {
        self.range(ranks - 1).end
    }

    #[inline]
    pub(crate) fn longest(&self) -> usize {
        match self {
            Self::Equal(length) => *length,
            Self::Uneven(edges) => {
                edges.windows(2).map(|edge| edge[1] - edge[0]).max().unwrap_or(0)
            }
        }
    }
}
