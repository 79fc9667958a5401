//! The buffers of a round, for engines that have no slots to lend.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::Options;
use crate::rounds::{Inbox, Route, whole_lines};

/// As [`Rounds::piece_limit`](crate::rounds::Rounds::piece_limit), where a rank should receive
/// `round_bytes` in one round.
pub(crate) fn piece_limit(options: &Options, round_bytes: usize, ranks: usize) -> usize {
    let bytes = options.chunk_bytes.unwrap_or(round_bytes).min(round_bytes);
    whole_lines(bytes / ranks)
}

/// Bytes that are aligned for any element, and keep their memory from one use to the next.
#[derive(Default)]
pub(crate) struct Scratch(Vec<u64>);

impl Scratch {
    /// This many arbitrary bytes.
    pub(crate) fn bytes(&mut self, length: usize) -> &mut [u8] {
        if length > size_of_val(&self.0[..]) {
            self.0.resize(length.div_ceil(size_of::<u64>()), 0);
        }
        &mut cast_slice_mut(&mut self.0)[..length]
    }
}

/// An outbox and an inbox, with the methods of [`Rounds`](crate::rounds::Rounds) that lend them.
pub(crate) struct Staging {
    outbox: Scratch,
    inbox: Scratch,
    route: Route,
    staged_piece_bytes: usize,
    received_piece_bytes: usize,
}

impl Default for Staging {
    fn default() -> Self {
        let (outbox, inbox) = Default::default();
        Self { outbox, inbox, route: Route::ToAll, staged_piece_bytes: 0, received_piece_bytes: 0 }
    }
}

impl Staging {
    pub(crate) fn stage(
        &mut self,
        route: Route,
        piece_bytes: usize,
        ranks: usize,
    ) -> (Inbox<'_>, &mut [u8]) {
        (self.route, self.staged_piece_bytes) = (route, piece_bytes);
        let inbox = Inbox::packed(cast_slice(&self.inbox.0), self.received_piece_bytes);
        (inbox, self.outbox.bytes(route.outbox_bytes(piece_bytes, ranks)))
    }

    /// The staged round's route, its outbox, and the inbox for the engine to fill.
    pub(crate) fn swap(&mut self, ranks: usize) -> (Route, &[u8], &mut [u8]) {
        let piece_bytes = self.staged_piece_bytes;
        self.received_piece_bytes = piece_bytes;
        let outbox = self.outbox.bytes(self.route.outbox_bytes(piece_bytes, ranks));
        (self.route, outbox, self.inbox.bytes(piece_bytes * ranks))
    }

    pub(crate) fn inbox(&self) -> Inbox<'_> {
        Inbox::packed(cast_slice(&self.inbox.0), self.received_piece_bytes)
    }
}
