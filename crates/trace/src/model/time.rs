//! Instants and lengths of time.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

/// An instant or a length of time in nanoseconds. Arithmetic saturates.
///
/// Instants are as the file gives them: add [`Info::base_time`](crate::Info::base_time) to compare
/// two files. They can be too large for an `f64` to hold exactly, so subtract before converting.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Nanos(pub i64);

impl Nanos {
    /// No time.
    pub const ZERO: Self = Self(0);

    /// This many whole microseconds.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros.saturating_mul(1000))
    }

    /// The value in microseconds.
    pub fn micros(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl Add for Nanos {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Nanos {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Nanos {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Nanos {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Nanos {
    fn sum<I: Iterator<Item = Self>>(lengths: I) -> Self {
        lengths.fold(Self::ZERO, Add::add)
    }
}

/// A stretch of time. In a trace, `end` is never before `start`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Span {
    /// When it begins.
    pub start: Nanos,
    /// When it ends.
    pub end: Nanos,
}

impl Span {
    /// From `start` to `end`, both in whole microseconds.
    pub const fn from_micros(start: i64, end: i64) -> Self {
        Self { start: Nanos::from_micros(start), end: Nanos::from_micros(end) }
    }

    /// Its length.
    pub fn duration(self) -> Nanos {
        self.end - self.start
    }

    /// Whether `other` lies wholly inside, ends included.
    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// The same span, later by `by`.
    pub fn shifted(self, by: Nanos) -> Self {
        Self { start: self.start + by, end: self.end + by }
    }

    /// The shortest span that contains both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}
