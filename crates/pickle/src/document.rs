//! The arena that holds a file's data.

use std::borrow::Cow;
use std::cell::Cell;

use crate::builder::Builder;
use crate::{Error, MAX_BYTES, Value, json, opcodes};

/// A walk may take this many steps for each byte of the file, and `FREE_STEPS` more.
const STEPS_PER_BYTE: u64 = 64;
const FREE_STEPS: u64 = 1 << 24;

/// A value in eight bytes. What does not fit is an index into one of the document's tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Item {
    None,
    Bool(bool),
    Small(i32),
    Signed(u32),
    Unsigned(u32),
    Float(u32),
    Text(u32),
    Bytes(u32),
    Container(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    List,
    Tuple,
    Set,
    /// Its items are keys and values in turn.
    Dict,
}

/// A range of `Document::items`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Container {
    pub(crate) start: u32,
    pub(crate) len: u32,
    pub(crate) capacity: u32,
    pub(crate) shape: Shape,
    /// Levels of containers, itself included.
    pub(crate) depth: u8,
    /// Whether another container holds it.
    pub(crate) held: bool,
}

/// The data of one file. It has no cycles, and is at most [`MAX_DEPTH`](crate::MAX_DEPTH) levels
/// deep.
#[derive(Debug, Default)]
pub struct Document<'a> {
    pub(crate) items: Vec<Item>,
    pub(crate) containers: Vec<Container>,
    /// The bits of wide integers and of floats.
    pub(crate) numbers: Vec<u64>,
    pub(crate) texts: Vec<Cow<'a, str>>,
    pub(crate) bytes: Vec<&'a [u8]>,
    /// The steps that the current walk has left. It is negative once they have run out.
    pub(crate) steps_left: Cell<i64>,
    top: Option<Item>,
    length: usize,
}

impl<'a> Document<'a> {
    /// Reads a whole pickle, or JSON if the file begins with `{` or `[`.
    pub fn read(bytes: &'a [u8]) -> Result<Self, Error> {
        if bytes.is_empty() {
            return Err(Error::Empty);
        }
        if bytes.len() > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        let mut builder = Builder::default();
        if json::is_json(bytes) {
            json::parse(bytes, &mut builder)?;
        } else {
            opcodes::parse(bytes, &mut builder)?;
        }
        let top = builder.stack.pop();
        Ok(Self { top, length: bytes.len(), ..builder.document })
    }

    /// Calls `visit` with the top value.
    ///
    /// Sharing lets a few hundred bytes stand for more values than could ever be visited. So each
    /// item that `visit` is given, and each byte of text, counts as a step. After 64 steps for each
    /// byte of the file, all containers and texts look empty, and the result is
    /// [`Error::TooRepetitive`]. Where real files share large objects, as they do stacks, remember
    /// each one by its [`Value::id`] and read it once.
    pub fn walk<'d, T>(&'d self, visit: impl FnOnce(Value<'d>) -> T) -> Result<T, Error> {
        self.steps_left.set((FREE_STEPS + STEPS_PER_BYTE * self.length as u64) as i64);
        let result = visit(Value::new(self, self.top.unwrap_or(Item::None)));
        if self.steps_left.get() < 0 { Err(Error::TooRepetitive) } else { Ok(result) }
    }
}
