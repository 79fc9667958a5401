//! Reading bytes straight from a peer's buffer, where Linux allows one rank to debug another.
//!
//! No rank ever writes to another. One that was stopped and then went on could otherwise write to
//! memory that its peer had long given back.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{Ordering, fence};

use bytemuck::{bytes_of_mut, cast_slice_mut, pod_read_unaligned};

use super::exchange::Exchange;
use super::slots::Slots;
use crate::algorithms::peers;
use crate::rounds::{Rounds, Route};
use crate::{Result, Token, os};

/// Set to 0, it keeps a rank from even trying, for sandboxes that kill a process for that.
const VARIABLE: &str = "RANKWISE_SINGLE_COPY";

/// Where a peer finds what this rank has for it.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Offer {
    address: u64,
    process: u64,
    /// The id of a process means nothing in another namespace. 0 declines.
    namespace: u64,
    /// A random number in the sender's memory, which shows that its id has not passed to another process.
    mark_address: u64,
    mark: u64,
}

pub(super) struct Direct {
    process: u64,
    namespace: u64,
    mark: Box<u64>,
}

impl Direct {
    pub(super) fn new() -> Result<Self> {
        let is_wanted = std::env::var_os(VARIABLE).is_none_or(|value| value != "0");
        let namespace = std::fs::metadata("/proc/self/ns/pid").ok().filter(|_| is_wanted);
        let mark = Box::new(Token::random()?.0 as u64);
        let namespace = namespace.map_or(0, |namespace| namespace.ino());
        Ok(Self { process: std::process::id().into(), namespace, mark })
    }

    /// Fills this `stretch` of the output's shares, or returns `false` if the system refuses. All
    /// ranks must then take another round before they leave the call.
    pub(super) fn read(
        &self,
        slots: &mut Slots,
        exchange: &mut Exchange<'_>,
        stretch: &Range<usize>,
    ) -> Result<bool> {
        let (_, outbox) = slots.stage(Route::ToEach, size_of::<Offer>());
        for (peer, offer) in cast_slice_mut(outbox).iter_mut().enumerate() {
            *offer = self.offer(exchange.source(peer, stretch));
        }
        slots.swap()?;

        let has_read = peers(slots).all(|peer| {
            let destination = &mut exchange.output[exchange.received.of(peer, stretch)];
            let offer = pod_read_unaligned(slots.inbox().piece(peer));
            destination.is_empty() || self.accept(offer, destination)
        });
        // A peer that has timed out has its buffer back, and may have changed it while we read. But
        // it made the group fail first, and the fence lets us see that.
        fence(Ordering::SeqCst);
        slots.membership().check()?;
        exchange.keep_own(slots.rank(), stretch);
        Ok(has_read)
    }

    fn offer(&self, bytes: &[u8]) -> Offer {
        Offer {
            address: bytes.as_ptr().expose_provenance() as u64,
            process: self.process,
            namespace: self.namespace,
            mark_address: (&raw const *self.mark).expose_provenance() as u64,
            mark: *self.mark,
        }
    }

    fn accept(&self, offer: Offer, destination: &mut [u8]) -> bool {
        let mut mark = !offer.mark;
        let reads = [(offer.mark_address, bytes_of_mut(&mut mark)), (offer.address, destination)];
        self.namespace != 0
            && offer.namespace == self.namespace
            && os::read_process(offer.process, reads)
            && mark == offer.mark
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_offer_with_the_senders_namespace_and_mark_is_read() {
        let (direct, sent) = (Direct::new().unwrap(), [7u8; 100]);
        let offer = direct.offer(&sent);
        let mut received = [0; 100];
        assert!(direct.accept(offer, &mut received));
        assert_eq!(received, sent);
        for wrong in [
            Offer { namespace: offer.namespace + 1, ..offer },
            Offer { mark: !offer.mark, ..offer },
            Offer { address: 8, ..offer },
        ] {
            assert!(!direct.accept(wrong, &mut received));
        }
    }
}
