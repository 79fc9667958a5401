//! Bytes that a caller lends to a link for a send or a receive.
//!
//! A link keeps a [`Loan`] for longer than any borrow could last, and uses it from any thread. The
//! lender therefore ends the loan before its own borrow ends, and an ended loan reaches no memory.
#![expect(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A link's hold on a caller's bytes.
#[derive(Clone, Debug)]
pub(crate) struct Loan(Arc<Mutex<Option<LentBytes>>>);

#[derive(Debug)]
struct LentBytes {
    address: NonNull<[u8]>,
    is_writable: bool,
}

// SAFETY: it stands for a reference to bytes, which any thread may have.
unsafe impl Send for LentBytes {}

const ENDED: &str = "a link uses a message only until it has finished or failed";

impl Loan {
    fn new(address: NonNull<[u8]>, is_writable: bool) -> Self {
        Self(Arc::new(Mutex::new(Some(LentBytes { address, is_writable }))))
    }

    fn lock(&self) -> MutexGuard<'_, Option<LentBytes>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn read<T>(&self, reader: impl FnOnce(&[u8]) -> T) -> T {
        let bytes = self.lock();
        // SAFETY: the lender's borrow lasts until it has ended the loan, which needs this lock.
        reader(unsafe { bytes.as_ref().expect(ENDED).address.as_ref() })
    }

    pub(crate) fn write<T>(&self, writer: impl FnOnce(&mut [u8]) -> T) -> T {
        let mut bytes = self.lock();
        let bytes = bytes.as_mut().expect(ENDED);
        assert!(bytes.is_writable, "only a receive writes its bytes");
        // SAFETY: as in `read`. The lender's borrow is exclusive, and so is the lock.
        writer(unsafe { bytes.address.as_mut() })
    }

    /// For a library that moves the bytes by itself. It must let go of them before the link reports
    /// that the message has finished or failed.
    pub(crate) fn address(&self) -> NonNull<[u8]> {
        self.lock().as_ref().expect(ENDED).address
    }
}

/// Bytes to send, or room to receive into.
pub(crate) enum Lendable<'a> {
    Source(&'a [u8]),
    Destination(BytesMut<'a>),
}

/// Runs `body` with a loan of each of `buffers`, beside the key that came with it, and then ends
/// those loans.
pub(crate) fn lend<'a, K: Copy, T>(
    buffers: impl IntoIterator<Item = (K, Lendable<'a>)>,
    body: impl FnOnce(&mut dyn Iterator<Item = (K, Loan)>) -> T,
) -> T {
    let lent: Vec<_> = buffers.into_iter().map(|(key, buffer)| (key, Lent::new(buffer))).collect();
    body(&mut lent.iter().map(|(key, lent)| (*key, lent.loan.clone())))
}

impl Lendable<'_> {
    pub(crate) fn reborrow(&mut self) -> Lendable<'_> {
        match self {
            Self::Source(bytes) => Lendable::Source(bytes),
            Self::Destination(BytesMut { bytes, holds_bools }) => {
                Lendable::Destination(BytesMut { bytes, holds_bools: *holds_bools })
            }
        }
    }
}

/// The lender's side of a loan. It is private because forgetting it would leave the loan open.
struct Lent {
    loan: Loan,
    holds_bools: bool,
}

impl Lent {
    /// The caller keeps `buffer` borrowed, and leaves it alone, until it drops the result.
    fn new(buffer: Lendable<'_>) -> Self {
        match buffer {
            Lendable::Source(bytes) => {
                Self { loan: Loan::new(bytes.into(), false), holds_bools: false }
            }
            Lendable::Destination(mut destination) => {
                let bytes = std::mem::take(&mut destination.bytes);
                Self { loan: Loan::new(bytes.into(), true), holds_bools: destination.holds_bools }
            }
        }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let ended = self.loan.lock().take();
        if let Some(mut bytes) = ended.filter(|_| self.holds_bools) {
            // SAFETY: the loan has ended, and the lender's exclusive borrow has not.
            make_valid_bools(unsafe { bytes.address.as_mut() });
        }
    }
}

/// A buffer that stays on loan until it is taken back or dropped.
pub(crate) struct LentBuffer<B> {
    /// Declared first, so that the loan ends before the buffer is dropped.
    lent: Lent,
    /// Not a `Box`, whose every move would claim sole access to the lent bytes.
    buffer: Arc<Mutex<B>>,
}

impl<B: 'static> LentBuffer<B> {
    /// Lends the bytes that `select` finds in `buffer`, and returns the key that it gives with them.
    pub(crate) fn new<K>(buffer: B, select: impl FnOnce(&mut B) -> (K, Lendable<'_>)) -> (K, Self) {
        let buffer = Arc::new(Mutex::new(buffer));
        let (key, lent) = {
            let mut held = buffer.lock().expect("no one else has it");
            let (key, bytes) = select(&mut held);
            (key, Lent::new(bytes))
        };
        (key, Self { lent, buffer })
    }

    pub(crate) fn loan(&self) -> Loan {
        self.lent.loan.clone()
    }

    pub(crate) fn take_back(self) -> B {
        drop(self.lent);
        let buffer = Arc::into_inner(self.buffer).expect("no one else has it");
        buffer.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Elements that may be written as bytes. If they are `bool`s, dropping this makes each 0 or 1 again,
/// so it must never reach a caller, who could forget it after a write.
pub(crate) struct BytesMut<'a> {
    bytes: &'a mut [u8],
    holds_bools: bool,
}

impl<'a> BytesMut<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, holds_bools: false }
    }

    pub(crate) fn of_bools(bools: &'a mut [bool]) -> Self {
        // SAFETY: a `bool` is one byte, and whoever writes them here or through a loan makes them
        // valid again before this borrow ends.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(bools.as_mut_ptr().cast(), bools.len()) };
        Self { bytes, holds_bools: true }
    }

    #[inline]
    pub(crate) fn get(&self) -> &[u8] {
        self.bytes
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut [u8] {
        self.bytes
    }
}

impl Drop for BytesMut<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.holds_bools {
            make_valid_bools(self.bytes);
        }
    }
}

/// A peer's untyped bools may be any byte, but a Rust `bool` must be 0 or 1.
fn make_valid_bools(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loan_that_outlives_its_lender_reaches_no_memory() {
        let mut bytes = [0; 4];
        let mut room = Lendable::Destination(BytesMut::new(&mut bytes));
        let kept = lend([((), room.reborrow())], |loans| {
            let loan = loans.next().unwrap().1;
            std::thread::scope(|scope| _ = scope.spawn(|| loan.write(|bytes| bytes.fill(7))));
            loan
        });
        drop(room);
        assert!(std::panic::catch_unwind(|| kept.write(|bytes| bytes.fill(9))).is_err());
        assert_eq!(bytes, [7; 4]);
    }

    #[test]
    fn bools_are_valid_once_their_loan_has_ended_even_if_their_view_is_forgotten() {
        let mut bools = [false; 3];
        let mut room = Lendable::Destination(BytesMut::of_bools(&mut bools));
        let fill = |bytes: &mut [u8]| bytes.copy_from_slice(&[0, 2, 255]);
        lend([((), room.reborrow())], |loans| loans.next().unwrap().1.write(fill));
        std::mem::forget(room);
        assert_eq!(bytemuck::cast_slice::<_, u8>(&bools), [0, 1, 1]);

        let ((), lent) = LentBuffer::new([false; 3], |bools| {
            ((), Lendable::Destination(BytesMut::of_bools(bools)))
        });
        let (loan, moved) = (lent.loan(), Box::new(lent));
        loan.write(fill);
        assert_eq!(bytemuck::cast_slice::<_, u8>(&moved.take_back()), [0, 1, 1]);
    }
}
