//! The one loop behind every element-wise combination of several buffers.

use std::marker::PhantomData;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::Simd as Token;

use crate::format::{Format, map};
use crate::number::Number;
use crate::simd::{Kernel, Simd};
use crate::streams::two_streams;

/// Elements held in registers while the sources are visited. Each source is read once and the result
/// written once, however many sources there are.
pub(crate) const TILE: usize = 32;

/// One input of a kernel.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// These bytes, as many as the output has.
    Slice(&'a [u8]),
    /// What the output holds before the call, for working in place.
    Output,
}

/// A rule for combining one element from each source, in order.
pub(crate) trait Rule<W> {
    #[inline(always)]
    fn first(&self, value: W) -> W {
        value
    }

    fn next(&self, total: W, source: usize, value: W) -> W;

    #[inline(always)]
    fn finish(&self, total: W) -> W {
        total
    }
}

/// Buffers that can be combined in any format, by any rule.
pub(crate) trait Combination {
    fn fold<F: Format>(self, simd: Simd, rule: impl Rule<F::Wide>);
}

/// The buffers of one call.
pub(crate) struct Operands<'a> {
    pub(crate) sources: &'a [Source<'a>],
    pub(crate) out: &'a mut [u8],
    /// A second place for the result.
    pub(crate) copy: Option<&'a mut [u8]>,
}

impl<'a> Operands<'a> {
    #[inline]
    pub(crate) fn new(
        sources: &'a [Source<'a>],
        out: &'a mut [u8],
        copy: Option<&'a mut [u8]>,
    ) -> Self {
        assert!(!sources.is_empty(), "nothing to combine");
        for source in sources {
            if let Source::Slice(bytes) = source {
                assert_eq!(bytes.len(), out.len(), "a source's length differs from the output's");
            }
        }
        assert!(
            copy.as_ref().is_none_or(|copy| copy.len() == out.len()),
            "the copy's length differs"
        );
        Self { sources, out, copy }
    }
}

impl Combination for Operands<'_> {
    fn fold<F: Format>(self, simd: Simd, rule: impl Rule<F::Wide>) {
        match self.out.len() / size_of::<F::Stored>() {
            // An empty slice may have any address, which a cast would refuse.
            0 => {}
            // Entering another instruction set would take longer than so few elements do.
            1..TILE => Simd::run_baseline(Fold::<F, _, false> {
                operands: self,
                rule,
                format: PhantomData,
            }),
            _ => simd.run(Fold::<F, _, true> { operands: self, rule, format: PhantomData }),
        }
    }
}

struct Fold<'a, F, R, const HAS_TILES: bool> {
    operands: Operands<'a>,
    rule: R,
    format: PhantomData<F>,
}

impl<F: Format, R: Rule<F::Wide>, const HAS_TILES: bool> Kernel for Fold<'_, F, R, HAS_TILES> {
    #[inline(always)]
    fn run<S: Token>(self, simd: S) {
        let Operands { sources, out, copy } = self.operands;
        let out: &mut [F::Stored] = cast_slice_mut(out);
        let mut copy: Option<&mut [F::Stored]> = copy.map(cast_slice_mut);
        if !HAS_TILES {
            return fold_tiles::<S, F, R, 1>(
                simd,
                &self.rule,
                sources,
                0,
                out.as_chunks_mut().0,
                copy,
            );
        }
        let (tiles, rest) = out.as_chunks_mut::<TILE>();
        if let [first, second] = *sources {
            fold_pair::<S, F, R>(simd, &self.rule, [first, second], tiles, copy.as_deref_mut());
        } else {
            fold_tiles::<S, F, R, TILE>(simd, &self.rule, sources, 0, tiles, copy.as_deref_mut());
        }
        fold_tiles::<S, F, R, 1>(
            simd,
            &self.rule,
            sources,
            tiles.len() * TILE,
            rest.as_chunks_mut().0,
            copy,
        );
    }
}

/// With two sources, finding each one's tile would cost more than the arithmetic, so it is done once.
#[inline(always)]
fn fold_pair<S: Token, F: Format, R: Rule<F::Wide>>(
    simd: S,
    rule: &R,
    sources: [Source<'_>; 2],
    tiles: &mut [[F::Stored; TILE]],
    copy: Option<&mut [F::Stored]>,
) {
    let count = tiles.len();
    let tiles_of = |source| match source {
        Source::Slice(bytes) => {
            Some(&cast_slice::<u8, F::Stored>(bytes).as_chunks::<TILE>().0[..count])
        }
        Source::Output => None,
    };
    let (first, second) = (tiles_of(sources[0]), tiles_of(sources[1]));
    let mut copy = copy.map(|copy| &mut copy.as_chunks_mut::<TILE>().0[..count]);
    for run in two_streams(count) {
        for index in run {
            let tile = &mut tiles[index];
            let first = first.map_or(&*tile, |tiles| &tiles[index]);
            let second = second.map_or(&*tile, |tiles| &tiles[index]);
            *tile = combine_two::<S, F, R>(simd, rule, first, second);
            if let Some(copy) = &mut copy {
                copy[index] = *tile;
            }
        }
    }
}

#[inline(always)]
pub(crate) fn combine_two<S: Token, F: Format, R: Rule<F::Wide>>(
    simd: S,
    rule: &R,
    first: &[F::Stored; TILE],
    second: &[F::Stored; TILE],
) -> [F::Stored; TILE] {
    let mut totals = begin::<S, F, R, TILE>(simd, rule, first);
    include::<S, F, R, TILE>(simd, rule, &mut totals, 1, second);
    finish::<S, F, R, TILE>(simd, rule, &totals)
}

/// Fills `tiles`, which begin at element `start` of the sources and the copy.
#[inline(always)]
fn fold_tiles<S: Token, F: Format, R: Rule<F::Wide>, const N: usize>(
    simd: S,
    rule: &R,
    sources: &[Source<'_>],
    start: usize,
    tiles: &mut [[F::Stored; N]],
    mut copy: Option<&mut [F::Stored]>,
) {
    for (index, tile) in tiles.iter_mut().enumerate() {
        let at = start + index * N;
        let mut totals = begin::<S, F, R, N>(simd, rule, tile_of(sources[0], at, tile));
        for (position, &source) in sources.iter().enumerate().skip(1) {
            include::<S, F, R, N>(simd, rule, &mut totals, position, tile_of(source, at, tile));
        }
        *tile = finish::<S, F, R, N>(simd, rule, &totals);
        if let Some(copy) = &mut copy {
            copy[at..][..N].copy_from_slice(tile);
        }
    }
}

#[inline(always)]
fn begin<S: Token, F: Format, R: Rule<F::Wide>, const N: usize>(
    simd: S,
    rule: &R,
    tile: &[F::Stored; N],
) -> [F::Wide; N] {
    map(&F::widen(simd, tile), |value| rule.first(value))
}

#[inline(always)]
fn include<S: Token, F: Format, R: Rule<F::Wide>, const N: usize>(
    simd: S,
    rule: &R,
    totals: &mut [F::Wide; N],
    position: usize,
    tile: &[F::Stored; N],
) {
    let values = F::widen(simd, tile);
    for lane in 0..N {
        totals[lane] = rule.next(totals[lane], position, values[lane]);
    }
}

#[inline(always)]
fn finish<S: Token, F: Format, R: Rule<F::Wide>, const N: usize>(
    simd: S,
    rule: &R,
    totals: &[F::Wide; N],
) -> [F::Stored; N] {
    F::narrow(simd, &map(totals, |total| rule.finish(total).canonical()))
}

#[inline(always)]
fn tile_of<'a, T: bytemuck::Pod, const N: usize>(
    source: Source<'a>,
    at: usize,
    output: &'a [T; N],
) -> &'a [T; N] {
    match source {
        Source::Output => output,
        Source::Slice(bytes) => {
            let elements: &[T] = cast_slice(&bytes[at * size_of::<T>()..][..size_of::<[T; N]>()]);
            elements.first_chunk().expect("the slice was cut to one tile")
        }
    }
}
