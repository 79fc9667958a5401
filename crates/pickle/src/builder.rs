//! Fills a document from a stack of values, as pickle's own machine does.

use std::borrow::Cow;

use crate::document::{Container, Document, Item, Shape};
use crate::{Error, MAX_DEPTH, MAX_VALUES};

#[derive(Default)]
pub(crate) struct Builder<'a> {
    pub(crate) document: Document<'a>,
    pub(crate) stack: Vec<Item>,
    /// Where on the stack the items of each unfinished container begin.
    pub(crate) marks: Vec<usize>,
}

/// Adds to a table. The index fits, since each row takes at least one byte of the file.
#[inline]
fn add<T>(table: &mut Vec<T>, row: T) -> u32 {
    table.push(row);
    (table.len() - 1) as u32
}

impl<'a> Builder<'a> {
    #[inline]
    pub(crate) fn push_signed(&mut self, number: i64) {
        self.stack.push(match i32::try_from(number) {
            Ok(small) => Item::Small(small),
            Err(_) => Item::Signed(add(&mut self.document.numbers, number as u64)),
        });
    }

    pub(crate) fn push_unsigned(&mut self, number: u64) {
        match i64::try_from(number) {
            Ok(signed) => self.push_signed(signed),
            Err(_) => self.stack.push(Item::Unsigned(add(&mut self.document.numbers, number))),
        }
    }

    pub(crate) fn push_float(&mut self, number: f64) {
        self.stack.push(Item::Float(add(&mut self.document.numbers, number.to_bits())));
    }

    #[inline]
    pub(crate) fn push_text(&mut self, text: Cow<'a, str>) {
        self.stack.push(Item::Text(add(&mut self.document.texts, text)));
    }

    pub(crate) fn push_bytes(&mut self, bytes: &'a [u8]) {
        self.stack.push(Item::Bytes(add(&mut self.document.bytes, bytes)));
    }

    #[inline]
    pub(crate) fn push_empty(&mut self, shape: Shape) -> u32 {
        let empty = Container { start: 0, len: 0, capacity: 0, shape, depth: 1, held: false };
        let index = add(&mut self.document.containers, empty);
        self.stack.push(Item::Container(index));
        index
    }

    #[inline]
    pub(crate) fn mark(&mut self) -> Result<(), Error> {
        self.marks.push(self.stack.len());
        if self.marks.len() > MAX_DEPTH { Err(Error::TooDeep) } else { Ok(()) }
    }

    /// Refuses a document that has outgrown the limit.
    #[inline]
    pub(crate) fn check_size(&self, memo_rows: usize) -> Result<(), Error> {
        let Document { items, containers, numbers, texts, bytes, .. } = &self.document;
        let rows = containers.len() + numbers.len() + texts.len() + bytes.len();
        if (items.len() + self.stack.len()).max(rows).max(memo_rows) > MAX_VALUES {
            Err(Error::TooLarge)
        } else {
            Ok(())
        }
    }

    /// The container that lies just below position `from` of the stack.
    #[inline]
    pub(crate) fn container_below(&self, from: usize) -> Option<(u32, Shape)> {
        match *self.stack.get(from.checked_sub(1)?)? {
            Item::Container(index) => Some((index, self.document.containers[index as usize].shape)),
            _ => None,
        }
    }

    /// Replaces the stack's items from position `from` by a new container of them.
    pub(crate) fn wrap(&mut self, shape: Shape, from: usize) -> Result<(), Error> {
        let index = self.push_empty(shape);
        self.stack.pop();
        self.fill(index, from)?;
        self.stack.push(Item::Container(index));
        Ok(())
    }

    /// Moves the stack's items from position `from` to the end of a container.
    #[inline]
    pub(crate) fn fill(&mut self, index: u32, from: usize) -> Result<(), Error> {
        let Document { items, containers, .. } = &mut self.document;
        let new = &self.stack[from..];
        let mut depth = 0;
        for item in new {
            if let Item::Container(inner) = *item {
                let inner = &mut containers[inner as usize];
                inner.held = true;
                depth = depth.max(inner.depth);
            }
        }
        let container = &mut containers[index as usize];
        // A pickler finishes a container before it puts it into another, unless the two form a
        // cycle. Refusing that also keeps every recorded depth exact.
        if container.held {
            return Err(Error::Cycle);
        }
        container.depth = container.depth.max(depth + 1);
        if usize::from(container.depth) > MAX_DEPTH {
            return Err(Error::TooDeep);
        }

        let (start, len) = (container.start as usize, container.len as usize);
        let total = len + new.len();
        if total <= container.capacity as usize {
            items[start + len..start + total].copy_from_slice(new);
        } else {
            let moved = items.len();
            if len > 0 {
                items.extend_from_within(start..start + len);
            }
            items.extend_from_slice(new);
            // Doubling keeps the cost of many batches linear. Most containers are filled once,
            // exactly.
            let capacity = total.max(2 * len);
            items.resize(moved + capacity, Item::None);
            (container.start, container.capacity) = (moved as u32, capacity as u32);
        }
        container.len = total as u32;
        self.stack.truncate(from);
        Ok(())
    }
}
