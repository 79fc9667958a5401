//! The collectives that move bytes unchanged. Arguments are as in `Engine`.

use std::ops::Range;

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
    let is_root = engine.rank() == root;
    for window in windows(data.len(), engine.piece_limit(Route::ToAll)) {
        let chunk = &mut data[window];
        let (_, outbox) = engine.stage(Route::ToAll, chunk.len());
        if is_root {
            put(chunk, outbox);
        }
        engine.swap()?;
        if !is_root {
            take(engine.inbox().piece(root), chunk);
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
    let rank = engine.rank();
    for window in windows(parts.longest(), engine.piece_limit(Route::ToAll)) {
        let own = input.map(|input| &input[clip(0..input.len(), &window)]);
        let chunk = own.unwrap_or(&output[clip(parts.range(rank), &window)]);
        put(chunk, engine.stage(Route::ToAll, window.len()).1);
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
    let is_root = engine.rank() == root;
    for window in windows(parts.longest(), engine.piece_limit(Route::ToAll)) {
        let own = &input[clip(0..input.len(), &window)];
        let (_, outbox) = engine.stage(Route::ToAll, window.len());
        if !is_root {
            put(own, outbox);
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
    let is_root = engine.rank() == root;
    for window in windows(parts.longest(), engine.piece_limit(Route::ToEach)) {
        let chunk_of = |rank| &input[clip(parts.range(rank), &window)];
        let receivers = peers(engine).filter(|_| is_root);
        let (_, outbox) = engine.stage(Route::ToEach, window.len());
        receivers.for_each(|peer| put(chunk_of(peer), &mut outbox[peer * window.len()..]));
        engine.swap()?;
        let own = clip(0..output.len(), &window);
        let piece = if is_root { chunk_of(root) } else { engine.inbox().piece(root) };
        take(piece, &mut output[own]);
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
    agreed_all_to_all(engine, input, sent, output, received, longest)
}

/// The rest of an all-to-all, after [`agree_on_parts`] has found the `longest`.
#[inline]
pub(crate) fn agreed_all_to_all(
    engine: &mut (impl Rounds + ?Sized),
    input: &[u8],
    sent: &Parts,
    output: &mut [u8],
    received: &Parts,
    longest: usize,
) -> Result<()> {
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
    let peers = peers(engine);
    let (_, outbox) = engine.stage(Route::ToEach, window.len());
    for peer in peers {
        put(&input[clip(parts.range(peer), window)], &mut outbox[peer * window.len()..]);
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
    let (inbox, place) = (engine.inbox(), |rank| clip(parts.range(rank), window));
    for peer in peers(engine) {
        let place = place(peer);
        output[place.clone()].copy_from_slice(inbox.within(peer, 0..place.len()));
    }
    if let Some(own) = own {
        output[place(engine.rank())].copy_from_slice(own);
    }
}

/// Copies `data` to the start of a piece.
#[inline]
pub(crate) fn put(data: &[u8], piece: &mut [u8]) {
    piece[..data.len()].copy_from_slice(data);
}

/// Fills `data` from the start of a piece.
#[inline]
pub(crate) fn take(piece: &[u8], data: &mut [u8]) {
    data.copy_from_slice(&piece[..data.len()]);
}
