//! Counts what a rank reads of its peers' memory, for the test of how that grows with the group.
//! Outside that test it costs nothing.

#[cfg(test)]
pub(crate) use counting::{note, take};

/// Notes that this rank uses a shared value that others write.
#[cfg(not(test))]
#[inline(always)]
pub(crate) fn note<T: ?Sized>(shared: &T) -> &T {
    shared
}

#[cfg(test)]
mod counting {
    use std::cell::RefCell;
    use std::collections::BTreeSet;

    #[derive(Default)]
    pub(crate) struct Traffic {
        /// The cache lines, by their numbers.
        pub(crate) lines: BTreeSet<usize>,
        /// The length of each use.
        pub(crate) lengths: Vec<usize>,
    }

    thread_local! {
        static TRAFFIC: RefCell<Traffic> = RefCell::default();
    }

    pub(crate) fn note<T: ?Sized>(shared: &T) -> &T {
        let (start, bytes) = (std::ptr::from_ref(shared).addr(), size_of_val(shared));
        if bytes > 0 {
            TRAFFIC.with_borrow_mut(|traffic| {
                // A long piece is counted by its length alone.
                traffic.lines.extend((start / 64..=(start + bytes - 1) / 64).take(64));
                traffic.lengths.push(bytes);
            });
        }
        shared
    }

    /// What this thread has used since it last asked.
    pub(crate) fn take() -> Traffic {
        TRAFFIC.take()
    }
}
