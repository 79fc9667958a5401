//! Adasum as one weighted sum.
//!
//! Adasum combines a pair as `(1 - a·b / 2|a|²) a + (1 - a·b / 2|b|²) b`, and many tensors as a tree of
//! pairs: neighbours first, with an odd one out passing up unchanged. Each node of that tree is a linear
//! combination of the inputs, so its dot products follow from the inputs' Gram matrix. The tree can
//! therefore be walked on weights alone, and the data touched only once more.

use std::ops::Range;

use half::{bf16, f16};
use rankwise_schema::DType;

use crate::fold::{Combination, Operands, Rule, Source};
use crate::format::Double;
use crate::gram::gram_index;
use crate::number::Number;
use crate::simd::Simd;

/// The most sources in one weighted sum. The Gram matrix grows as their square, so larger groups are
/// combined in blocks of this many, level by level. A power of two keeps the tree the same.
pub const MAX_ADASUM_SOURCES: usize = 8;

/// Horovod's threshold, 2⁻⁵¹¹: a tensor whose squared norm is below it keeps the coefficient 1.
const SMALLEST_SQUARED_NORM: f64 = f64::from_bits((1023 - 511) << 52);

/// What to multiply each source by so that their sum is their Adasum.
#[derive(Clone, Copy, Debug)]
pub struct Weights {
    values: [f64; MAX_ADASUM_SOURCES],
    /// Whether the sum can be taken in f32, which is faster, with no visible loss.
    single_precision: bool,
}

/// The weights for `sources` tensors with this Gram matrix.
///
/// `None` if partners cancel so nearly that the matrix has too few digits to describe what is left of
/// them. The caller then combines one pair at a time: for two sources there always are weights. If a
/// tensor holds NaN or infinity, or a squared norm overflows f64, every weight is NaN.
///
/// # Panics
///
/// With more than [`MAX_ADASUM_SOURCES`], or a matrix too short for them.
pub fn adasum_weights(dtype: DType, gram: &[f64], sources: usize) -> Option<Weights> {
    if !gram.iter().all(|product| product.is_finite()) {
        return Some(Weights { values: [f64::NAN; MAX_ADASUM_SOURCES], single_precision: false });
    }
    // A node's squared norm has a relative error of about 1e-16 over the share of it that survives.
    let least_survival = if dtype == DType::Float64 { 1e-3 } else { 1e-7 };
    let mut tree = Tree { gram, weights: [1.0; MAX_ADASUM_SOURCES] };
    let is_lost = |tree: &Tree<'_>, node: &Range<usize>, squared_norm: f64| {
        squared_norm < least_survival * tree.norm_bound(node).powi(2)
    };
    let mut width = 1;
    while width < sources {
        for start in (0..sources - width).step_by(2 * width) {
            let (left, right) =
                (start..start + width, start + width..sources.min(start + 2 * width));
            let mixed = tree.dot(&left, &right);
            for node in [left, right] {
                let squared_norm = tree.dot(&node, &node);
                if node.len() > 1 && is_lost(&tree, &node, squared_norm) {
                    return None;
                }
                if squared_norm >= SMALLEST_SQUARED_NORM {
                    let coefficient = 1.0 - mixed / squared_norm / 2.0;
                    tree.weights[node].iter_mut().for_each(|weight| *weight *= coefficient);
                }
            }
        }
        width *= 2;
    }
    // The root too: where it should be zero, a later level would take its rounding for a direction.
    let root = 0..sources;
    if sources > 2 && is_lost(&tree, &root, tree.dot(&root, &root)) {
        return None;
    }
    Some(Weights {
        values: tree.weights,
        single_precision: tree.suits_single_precision(dtype, sources),
    })
}

/// A node is a range of sources, and stands for their weighted sum.
struct Tree<'a> {
    gram: &'a [f64],
    weights: [f64; MAX_ADASUM_SOURCES],
}

impl Tree<'_> {
    fn dot(&self, one: &Range<usize>, other: &Range<usize>) -> f64 {
        let with_other =
            |i| other.clone().map(|j| self.weights[j] * self.gram[gram_index(i, j)]).sum::<f64>();
        one.clone().map(|i| self.weights[i] * with_other(i)).sum()
    }

    /// The norm that the node would have if none of its terms cancelled.
    fn norm_bound(&self, node: &Range<usize>) -> f64 {
        node.clone().map(|i| self.weights[i].abs() * self.gram[gram_index(i, i)].sqrt()).sum()
    }

    /// f32 has digits to spare for the half types, but for f32 itself only over one addition.
    fn suits_single_precision(&self, dtype: DType, sources: usize) -> bool {
        let all = 0..sources;
        let bound = self.norm_bound(&all);
        let least_survival = if dtype == DType::Float32 { 0.25 } else { 1e-3 };
        (dtype != DType::Float32 || sources <= 2)
            && self.dot(&all, &all) >= least_survival * bound * bound
            && bound < f64::from(f32::MAX) / 2.0
            && self.weights.iter().all(|weight| weight.abs() < f64::from(f32::MAX))
    }
}

impl Simd {
    /// Writes the sum of the weighted sources into `out` and also into `copy`.
    ///
    /// # Panics
    ///
    /// If `dtype` is no float, or the buffers differ in length or are misaligned.
    pub fn weighted_sum(
        self,
        dtype: DType,
        sources: &[Source<'_>],
        weights: &Weights,
        out: &mut [u8],
        copy: Option<&mut [u8]>,
    ) {
        assert!(sources.len() <= MAX_ADASUM_SOURCES, "more sources than weights");
        weights.apply(self, dtype, Operands::new(sources, out, copy));
    }
}

impl Weights {
    pub(crate) fn apply(&self, simd: Simd, dtype: DType, operands: impl Combination) {
        let double = Weighted(self.values);
        let single = Weighted(self.values.map(|weight| weight as f32));
        match (dtype, self.single_precision) {
            (DType::Float16, true) => operands.fold::<f16>(simd, single),
            (DType::BFloat16, true) => operands.fold::<bf16>(simd, single),
            (DType::Float32, true) => operands.fold::<f32>(simd, single),
            (DType::Float16, false) => operands.fold::<Double<f16>>(simd, double),
            (DType::BFloat16, false) => operands.fold::<Double<bf16>>(simd, double),
            (DType::Float32, false) => operands.fold::<Double<f32>>(simd, double),
            (DType::Float64, _) => operands.fold::<f64>(simd, double),
            _ => panic!("Adasum is not defined on {dtype}"),
        }
    }
}

struct Weighted<W>([W; MAX_ADASUM_SOURCES]);

impl<W: Number> Rule<W> for Weighted<W> {
    #[inline(always)]
    fn first(&self, value: W) -> W {
        self.0[0].times(value)
    }

    #[inline(always)]
    fn next(&self, total: W, source: usize, value: W) -> W {
        total.plus(self.0[source % MAX_ADASUM_SOURCES].times(value))
    }
}
