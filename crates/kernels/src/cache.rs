//! Telling the caches what a loop over a long buffer is about to do. Only x86-64 is told anything.
#![cfg_attr(target_arch = "x86_64", expect(unsafe_code))]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m128i, _MM_HINT_T0, _mm_prefetch, _mm_sfence, _mm_stream_si128};

const LINE_BYTES: usize = 64;
type Line = [u8; LINE_BYTES];

/// Copies `from` to `to` with streaming stores, which neither fetch the lines of `to` first nor
/// keep them in the cache.
///
/// # Panics
///
/// If they differ in length.
pub fn stream(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    let (head, tail) = edges(to);
    to[..head].copy_from_slice(&from[..head]);
    to[tail..].copy_from_slice(&from[tail..]);
    stream_lines(from[head..tail].as_chunks().0.iter().copied(), &mut to[head..tail]);
}

/// Streams `from` to `to`, and replaces each line of `from` with that of `next` as it goes.
pub(crate) fn stream_and_refill(from: &mut [u8], to: &mut [u8], next: &[u8]) {
    assert!(from.len() == to.len() && from.len() == next.len());
    let (head, tail) = edges(to);
    for edge in [0..head, tail..to.len()] {
        to[edge.clone()].copy_from_slice(&from[edge.clone()]);
        from[edge.clone()].copy_from_slice(&next[edge]);
    }
    let lines = from[head..tail].as_chunks_mut().0.iter_mut().zip(next[head..tail].as_chunks().0);
    stream_lines(lines.map(|(line, next)| std::mem::replace(line, *next)), &mut to[head..tail]);
}

/// Where the whole cache lines of `bytes` start and end.
fn edges(bytes: &[u8]) -> (usize, usize) {
    let head = (bytes.as_ptr().addr().wrapping_neg() % LINE_BYTES).min(bytes.len());
    (head, bytes.len() - (bytes.len() - head) % LINE_BYTES)
}

#[cfg(all(target_arch = "x86_64", not(miri)))]
#[inline(always)]
fn stream_lines(lines: impl Iterator<Item = Line>, to: &mut [u8]) {
    let (_, to, _) = bytemuck::pod_align_to_mut::<u8, [__m128i; 4]>(to);
    for (to, line) in to.iter_mut().zip(lines) {
        for (to, quarter) in to.iter_mut().zip(bytemuck::cast::<_, [__m128i; 4]>(line)) {
            // SAFETY: `to` is an aligned reference, and nothing touches it before the fence.
            unsafe { _mm_stream_si128(to, quarter) };
        }
    }
    // SAFETY: x86-64 has SSE. Without the fence, a later store could overtake these.
    unsafe { _mm_sfence() };
}

#[cfg(not(all(target_arch = "x86_64", not(miri))))]
fn stream_lines(lines: impl Iterator<Item = Line>, to: &mut [u8]) {
    to.as_chunks_mut().0.iter_mut().zip(lines).for_each(|(to, line)| *to = line);
}

/// Asks for what lies a little beyond `tile`, since the processor's own prefetcher stops at the end
/// of each page.
#[inline(always)]
pub(crate) fn prefetch_beyond<T>(tile: &T) {
    #[cfg(target_arch = "x86_64")]
    for line in (0..size_of::<T>()).step_by(LINE_BYTES) {
        const DISTANCE_BYTES: usize = 2048;
        let address = std::ptr::from_ref(tile).cast::<i8>().wrapping_add(DISTANCE_BYTES + line);
        // SAFETY: x86-64 has SSE, and a prefetch of any address neither reads it nor faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = tile;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streaming_copies_exactly_at_any_alignment() {
        let (data, next): (Vec<u8>, Vec<u8>) = (1..=200).map(|byte| (byte, !byte)).unzip();
        for (start, length) in (0..65).flat_map(|start| [0, 5, 64, 200].map(|it| (start, it))) {
            let mut expected = [0; 320];
            expected[start..][..length].copy_from_slice(&data[..length]);
            let mut found = [0; 320];
            stream(&data[..length], &mut found[start..][..length]);
            assert_eq!(found, expected);

            let (mut found, mut from) = ([0; 320], data[..length].to_vec());
            stream_and_refill(&mut from, &mut found[start..][..length], &next[..length]);
            assert_eq!((found, &from[..]), (expected, &next[..length]));
        }
    }
}
