//! The collectives that move bytes unchanged. Arguments are as in `Engine`.

use std::ops::Range;

use rankwise_kernels::Simd;

use super::{clip, peers, windows};
use crate::rounds::{Parts, Rounds, Route};
use crate::{Error, Result};

pub(crate) fn barrier(engine: &mut (impl Rounds + ?Sized)) -> Result<()> {
    engine.stage(Route::ToAll, 0);
    engine.swap()
}

pub(crate) fn broadcast(
    engine: &mut (impl Rounds + ?Sized),
    data: &mut [u8],
    root: usize,
) -> Result<()> {
    let (is_root, simd) = (engine.rank() == root, engine.simd());
    for window in windows(data.len(), engine.piece_limit(Route::ToAll)) {
        let chunk = &mut data[window];
        let (_, outbox) = engine.stage(Route::ToAll, chunk.len());
        if is_root {
            put(simd, chunk, outbox);
        }
        engine.swap()?;
        if !is_root {
            engine.simd().copy([(engine.inbox().piece(root), chunk)]);
        }
    }
    Ok(())
}

pub(crate) fn all_gather(
    engine: &mut (impl Rounds + ?Sized),
    input: Option<&[u8]>,
    output: &mut [u8],
    parts: &Parts,
) -> Result<()> {
    let (rank, simd) = (engine.rank(), engine.simd());
    for window in windows(parts.longest(), engine.piece_limit(Route::ToAll)) {
        let own = input.map(|input| &input[clip(0..input.len(), &window)]);
        let chunk = own.unwrap_or(&output[clip(parts.range(rank), &window)]);
        put(simd, chunk, engine.stage(Route::ToAll, window.len()).1);
        engine.swap()?;
        collect(engine, own, output, parts, &window);
    }
    Ok(())
}

pub(crate) fn gather(
    engine: &mut (impl Rounds + ?Sized),
    input: &[u8],
    output: &mut [u8],
    parts: &Parts,
    root: usize,
) -> Result<()> {
    let (is_root, simd) = (engine.rank() == root, engine.simd());
    for window in windows(parts.longest(), engine.piece_limit(Route::ToAll)) {
        let own = &input[clip(0..input.len(), &window)];
        let (_, outbox) = engine.stage(Route::ToAll, window.len());
        if !is_root {
            put(simd, own, outbox);
        }
        engine.swap()?;
        if is_root {
            collect(engine, Some(own), output, parts, &window);
        }
    }
    Ok(())
}

pub(crate) fn scatter(
    engine: &mut (impl Rounds + ?Sized),
    input: &[u8],
    output: &mut [u8],
    parts: &Parts,
    root: usize,
) -> Result<()> {
    let (is_root, simd) = (engine.rank() == root, engine.simd());
    for window in windows(parts.longest(), engine.piece_limit(Route::ToEach)) {
        let chunk_of = |rank| &input[clip(parts.range(rank), &window)];
        let receivers = peers(engine).filter(|_| is_root);
        let (_, outbox) = engine.stage(Route::ToEach, window.len());
        receivers.for_each(|peer| put(simd, chunk_of(peer), &mut outbox[peer * window.len()..]));
        engine.swap()?;
        let own = clip(0..output.len(), &window);
        let piece = if is_root { chunk_of(root) } else { engine.inbox().piece(root) };
        take(engine.simd(), piece, &mut output[own]);
    }
    Ok(())
}

pub(crate) fn all_to_all(
    engine: &mut (impl Rounds + ?Sized),
    input: &[u8],
    sent: &Parts,
    output: &mut [u8],
    received: &Parts,
) -> Result<()> {
    let longest = agree_on_parts(engine, sent, received)?;
    for window in windows(longest, engine.piece_limit(Route::ToEach)) {
        distribute(engine, input, sent, &window);
        engine.swap()?;
        let own = &input[clip(sent.range(engine.rank()), &window)];
        collect(engine, Some(own), output, received, &window);
    }
    Ok(())
}

/// Checks that each rank of an all-to-all expects what the others send it, and returns the longest
/// part on any rank. Uneven parts take a round, after which a rank that objects aborts the group.
#[inline]
pub(crate) fn agree_on_parts(
    engine: &mut (impl Rounds + ?Sized),
    sent: &Parts,
    received: &Parts,
) -> Result<usize> {
    let (rank, mut longest) = (engine.rank(), sent.longest());
    if let Parts::Equal(_) = sent {
        return Ok(longest);
    }
    let (_, outbox) = engine.stage(Route::ToEach, size_of::<[usize; 2]>());
    for (peer, offer) in bytemuck::cast_slice_mut(outbox).iter_mut().enumerate() {
        *offer = [sent.range(peer).len(), longest];
    }
    engine.swap()?;
    for peer in 0..engine.size() {
        let [offered, peer_longest]: [usize; 2] = *bytemuck::from_bytes(engine.inbox().piece(peer));
        let expected = received.range(peer).len();
        if offered != expected {
            let calls = [
                format!("all_to_all_v({offered} bytes to rank {rank})"),
                format!("all_to_all_v({expected} bytes from rank {peer})"),
            ];
            return Err(engine.fail(Error::Mismatch { ranks: [peer, rank], calls }));
        }
        longest = longest.max(peer_longest);
    }
    Ok(longest)
}

/// Stages a round that gives each peer this window of its part of `input`.
#[inline(always)]
pub(super) fn distribute(
    engine: &mut (impl Rounds + ?Sized),
    input: &[u8],
    parts: &Parts,
    window: &Range<usize>,
) {
    let (peers, simd) = (peers(engine), engine.simd());
    let (_, outbox) = engine.stage(Route::ToEach, window.len());
    for peer in peers {
        put(simd, &input[clip(parts.range(peer), window)], &mut outbox[peer * window.len()..]);
    }
}

/// Copies each peer's piece of the last round, and this rank's `own` chunk if there is one, to this
/// window of their parts of `output`.
#[inline(always)]
pub(super) fn collect(
    engine: &(impl Rounds + ?Sized),
    own: Option<&[u8]>,
    output: &mut [u8],
    parts: &Parts,
    window: &Range<usize>,
) {
    let (inbox, simd, mut peers) = (engine.inbox(), engine.simd(), peers(engine));
    let place = |rank| clip(parts.range(rank), window);
    // The local copy costs next to nothing while a peer's lines are on their way.
    match own.map(|own| (own, peers.next())) {
        Some((own, Some(peer))) => {
            let [mine, theirs] = disjoint(output, [place(engine.rank()), place(peer)]);
            simd.copy([(&inbox.piece(peer)[..theirs.len()], theirs), (own, mine)]);
        }
        Some((own, None)) => output[place(engine.rank())].copy_from_slice(own),
        None => {}
    }
    peers.for_each(|peer| take(simd, inbox.piece(peer), &mut output[place(peer)]));
}

/// [`collect`] for one window of `data` and [`distribute`] for the `next`, in one pass.
pub(super) fn collect_and_distribute(
    engine: &mut (impl Rounds + ?Sized),
    data: &mut [u8],
    parts: &Parts,
    [window, next]: [&Range<usize>; 2],
) {
    let (peers, simd) = (peers(engine), engine.simd());
    let (inbox, outbox) = engine.stage(Route::ToEach, next.len());
    for peer in peers {
        let [result, input] =
            disjoint(data, [window, next].map(|window| clip(parts.range(peer), window)));
        let piece = &mut outbox[peer * next.len()..][..input.len()];
        simd.copy([(&inbox.piece(peer)[..result.len()], result), (input, piece)]);
    }
}

#[inline]
fn disjoint(data: &mut [u8], places: [Range<usize>; 2]) -> [&mut [u8]; 2] {
    data.get_disjoint_mut(places).expect("neither parts nor windows overlap")
}

/// Copies `data` to the start of a piece.
#[inline]
pub(crate) fn put(simd: Simd, data: &[u8], piece: &mut [u8]) {
    simd.copy([(data, &mut piece[..data.len()])]);
}

/// Fills `data` from the start of a piece.
#[inline]
pub(crate) fn take(simd: Simd, piece: &[u8], data: &mut [u8]) {
    simd.copy([(&piece[..data.len()], data)]);
}
