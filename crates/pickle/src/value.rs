//! A view of one value in a document.

use std::fmt;

use crate::document::{Container, Document, Item, Shape};

/// What a value is, in Python's terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    None,
    Bool,
    Int,
    Float,
    Text,
    Bytes,
    List,
    Tuple,
    Set,
    Dict,
}

/// Tells one object of a document from the others. Values with the same id have the same contents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id(Item);

/// One value. Asking it for what it is not gives `None` or no items, so lookups can be chained.
#[derive(Clone, Copy)]
pub struct Value<'d> {
    document: &'d Document<'d>,
    item: Item,
}

impl<'d> Value<'d> {
    #[inline]
    pub(crate) fn new(document: &'d Document<'d>, item: Item) -> Self {
        Self { document, item }
    }

    /// What the value is.
    #[inline]
    pub fn kind(self) -> Kind {
        match self.item {
            Item::None => Kind::None,
            Item::Bool(_) => Kind::Bool,
            Item::Small(_) | Item::Signed(_) | Item::Unsigned(_) => Kind::Int,
            Item::Float(_) => Kind::Float,
            Item::Text(_) => Kind::Text,
            Item::Bytes(_) => Kind::Bytes,
            Item::Container(index) => match self.document.containers[index as usize].shape {
                Shape::List => Kind::List,
                Shape::Tuple => Kind::Tuple,
                Shape::Set => Kind::Set,
                Shape::Dict => Kind::Dict,
            },
        }
    }

    /// The same for every reference to a shared object.
    #[inline]
    pub fn id(self) -> Id {
        Id(self.item)
    }

    /// Whether it is Python's `None`, or the value of a key that is missing.
    #[inline]
    pub fn is_none(self) -> bool {
        self.item == Item::None
    }

    /// A `bool`.
    #[inline]
    pub fn as_bool(self) -> Option<bool> {
        if let Item::Bool(value) = self.item { Some(value) } else { None }
    }

    /// An integer that fits.
    #[inline]
    pub fn as_i64(self) -> Option<i64> {
        match self.item {
            Item::Small(number) => Some(number.into()),
            Item::Signed(index) => Some(self.document.numbers[index as usize] as i64),
            _ => None,
        }
    }

    /// An integer that is not negative.
    #[inline]
    pub fn as_u64(self) -> Option<u64> {
        match self.item {
            Item::Unsigned(index) => Some(self.document.numbers[index as usize]),
            _ => self.as_i64()?.try_into().ok(),
        }
    }

    /// Any number.
    pub fn as_f64(self) -> Option<f64> {
        match self.item {
            Item::Float(index) => Some(f64::from_bits(self.document.numbers[index as usize])),
            Item::Unsigned(_) => self.as_u64().map(|number| number as f64),
            _ => self.as_i64().map(|number| number as f64),
        }
    }

    /// Text. What was not UTF-8 has been replaced by U+FFFD.
    #[inline]
    pub fn as_str(self) -> Option<&'d str> {
        let Item::Text(index) = self.item else { return None };
        let text = &*self.document.texts[index as usize];
        Some(if self.spend(text.len()) { text } else { "" })
    }

    /// `bytes` or a `bytearray`.
    pub fn as_bytes(self) -> Option<&'d [u8]> {
        let Item::Bytes(index) = self.item else { return None };
        let bytes = self.document.bytes[index as usize];
        Some(if self.spend(bytes.len()) { bytes } else { &[] })
    }

    /// The items of a list, tuple or set.
    #[inline]
    pub fn items(self) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
        self.contents(false).iter().map(move |&item| Self { item, ..self })
    }

    /// A dictionary's keys and values, in the file's order.
    #[inline]
    pub fn entries(
        self,
    ) -> impl DoubleEndedIterator<Item = (Self, Self)> + ExactSizeIterator + Clone {
        let (pairs, _) = self.contents(true).as_chunks();
        pairs.iter().map(move |&[key, item]| (Self { item: key, ..self }, Self { item, ..self }))
    }

    /// The entries whose keys are text. One pass over these is faster than several calls of
    /// [`Value::get`].
    #[inline]
    pub fn fields(self) -> impl Iterator<Item = (&'d str, Self)> {
        self.entries().filter_map(|(key, value)| Some((key.as_str()?, value)))
    }

    /// A dictionary's value for a key, or `None` as a value if there is no such key.
    #[inline]
    pub fn get(self, key: &str) -> Self {
        let is_key =
            |item| matches!(item, Item::Text(index) if self.document.texts[index as usize] == key);
        // As in Python, the last of two equal keys counts.
        let found = self.entries().rfind(|(candidate, _)| is_key(candidate.item));
        found.map_or(Self { item: Item::None, ..self }, |(_, value)| value)
    }

    #[inline]
    fn container(self) -> Option<&'d Container> {
        if let Item::Container(index) = self.item {
            Some(&self.document.containers[index as usize])
        } else {
            None
        }
    }

    #[inline]
    fn contents(self, of_dict: bool) -> &'d [Item] {
        match self.container() {
            Some(container)
                if (container.shape == Shape::Dict) == of_dict
                    && self.spend(container.len as usize) =>
            {
                &self.document.items[container.start as usize..][..container.len as usize]
            }
            _ => &[],
        }
    }

    /// Counts steps of the walk, and says whether it may go on.
    #[inline]
    fn spend(self, steps: usize) -> bool {
        let left = self.document.steps_left.get().saturating_sub(steps as i64);
        self.document.steps_left.set(left);
        left >= 0
    }
}

/// Close to Python's `repr`, with every container but a dictionary in square brackets.
impl fmt::Debug for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (self.item, self.kind()) {
            (Item::None, _) => formatter.write_str("None"),
            (Item::Bool(value), _) => value.fmt(formatter),
            (Item::Small(_) | Item::Signed(_), _) => {
                self.as_i64().unwrap_or_default().fmt(formatter)
            }
            (Item::Unsigned(_), _) => self.as_u64().unwrap_or_default().fmt(formatter),
            (Item::Float(_), _) => self.as_f64().unwrap_or_default().fmt(formatter),
            (Item::Text(_), _) => self.as_str().unwrap_or_default().fmt(formatter),
            (Item::Bytes(_), _) => {
                write!(formatter, "b\"{}\"", self.as_bytes().unwrap_or_default().escape_ascii())
            }
            (Item::Container(_), Kind::Dict) => {
                formatter.debug_map().entries(self.entries()).finish()
            }
            (Item::Container(_), _) => formatter.debug_list().entries(self.items()).finish(),
        }
    }
}
