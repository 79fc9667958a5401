//! The buffers of one rank.

use crate::{Buffer, RankCall};

/// Buffers are made of cache lines, as tensors are aligned to them.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

#[derive(Default)]
pub(super) struct Memory {
    buffers: Vec<Vec<Line>>,
    /// Where all but one message of a window land, and where a composed reduction keeps its copy.
    spare: Vec<Line>,
}

/// The memory that the calls of a block have not yet taken.
pub(super) struct Unclaimed<'a> {
    buffers: Vec<&'a mut [u8]>,
    spare: &'a mut [u8],
}

impl Memory {
    pub(super) fn new(bytes: &[usize]) -> Option<Self> {
        let zeroed =
            |bytes: &usize| bytemuck::try_zeroed_vec(bytes.div_ceil(size_of::<Line>())).ok();
        Some(Self { buffers: bytes.iter().map(zeroed).collect::<Option<_>>()?, spare: Vec::new() })
    }

    pub(super) fn bytes(&mut self, buffer: Buffer) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.buffers[buffer.0])
    }

    pub(super) fn unclaimed(&mut self, spare_bytes: usize) -> Unclaimed<'_> {
        let lines = spare_bytes.div_ceil(size_of::<Line>());
        self.spare.resize(self.spare.len().max(lines), Line([0; 64]));
        Unclaimed {
            buffers: self.buffers.iter_mut().map(|lines| bytemuck::cast_slice_mut(lines)).collect(),
            spare: bytemuck::cast_slice_mut(&mut self.spare),
        }
    }

    /// Moves out the buffers of a call that another thread is to make.
    pub(super) fn lend(&mut self, call: &RankCall) -> Self {
        let lent = self.buffers.iter_mut().enumerate().map(|(index, buffer)| {
            let is_used = [call.input, call.output].contains(&Buffer(index));
            if is_used { std::mem::take(buffer) } else { Vec::new() }
        });
        Self { buffers: lent.collect(), spare: Vec::new() }
    }

    pub(super) fn regain(&mut self, lent: Self) {
        for (own, lent) in self.buffers.iter_mut().zip(lent.buffers) {
            if !lent.is_empty() {
                *own = lent;
            }
        }
    }
}

impl<'a> Unclaimed<'a> {
    /// The `bytes` that a call uses of a buffer. One that needs none leaves it to the others.
    pub(super) fn claim(&mut self, call: &RankCall, buffer: Buffer, bytes: usize) -> &'a mut [u8] {
        match bytes {
            0 => bytemuck::cast_slice_mut::<Line, _>(&mut []),
            _ => &mut std::mem::take(&mut self.buffers[buffer.0])[call.offset_bytes()..][..bytes],
        }
    }

    pub(super) fn claim_spare(&mut self, bytes: usize) -> &'a mut [u8] {
        self.spare.split_off_mut(..bytes).expect("the block's spare bytes were counted")
    }
}
