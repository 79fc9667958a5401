//! The types, shapes and values of an operator's inputs.

use super::lists::Lists;
use super::{
    Column, HostId, ListId, ScalarId, ShapesId, StrId, Strings, Tensors, Trace, TypesId, ValuesId,
};

/// One input of an operator.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Argument<'a> {
    /// Such as `float`, `TensorList` or `Scalar`; empty if the file does not say.
    pub type_name: &'a str,
    /// The shapes of its tensors.
    pub shapes: Tensors<'a>,
    /// Its value, if it is no tensor and the file has it.
    pub value: Option<Scalar<'a>>,
}

/// The value of an input that is no tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    /// Such as `is_causal`.
    Bool(bool),
    /// Such as a dimension or a root rank.
    Int(i64),
    /// Such as a probability. It can be infinite or NaN.
    Float(f64),
    /// Such as an output mask.
    Bools(&'a [bool]),
    /// Such as a convolution's strides. The empty list is always of this kind.
    Ints(&'a [i64]),
    /// Such as scale factors.
    Floats(&'a [f64]),
    /// Anything else, as the file writes it.
    Text(&'a str),
}

impl<'a> Scalar<'a> {
    /// The value, if it is a [`Bool`](Self::Bool).
    pub fn as_bool(self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(value) } else { None }
    }

    /// The value, if it is an [`Int`](Self::Int).
    pub fn as_int(self) -> Option<i64> {
        if let Self::Int(value) = self { Some(value) } else { None }
    }

    /// The values, if they are [`Ints`](Self::Ints).
    pub fn as_ints(self) -> Option<&'a [i64]> {
        if let Self::Ints(values) = self { Some(values) } else { None }
    }
}

/// The inputs of a call, which [`TraceBuilder::inputs`](crate::TraceBuilder::inputs) has stored.
/// The default is that none were recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inputs {
    // Kept apart, since calls that differ in one mostly share the others.
    pub(crate) shapes: Option<ShapesId>,
    pub(crate) types: Option<TypesId>,
    pub(crate) values: Option<ValuesId>,
}

/// A [`Scalar`] whose list or text lies in the [`InputTables`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StoredScalar {
    Bool(bool),
    // As bytes, which need no padding after the tag.
    Int([u8; 8]),
    Float([u8; 8]),
    Bools(ListId),
    Ints(ListId),
    Floats(ListId),
    Text(StrId),
}

/// The distinct types and values of inputs. They are in flat buffers, since values such as offsets
/// can be nearly as many as the events.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct InputTables {
    /// Apart from [`Trace::strings`], which the analysis searches for names.
    pub(crate) texts: Strings,
    pub(crate) types: Lists<TypesId, Option<StrId>>,
    pub(crate) values: Lists<ValuesId, Option<ScalarId>>,
    pub(crate) scalars: Column<ScalarId, StoredScalar>,
    bools: Lists<ListId, bool>,
    ints: Lists<ListId, i64>,
    floats: Lists<ListId, f64>,
}

impl InputTables {
    pub(crate) fn store(&mut self, scalar: Scalar<'_>) -> StoredScalar {
        match scalar {
            Scalar::Bool(value) => StoredScalar::Bool(value),
            Scalar::Int(value) => StoredScalar::Int(value.to_ne_bytes()),
            Scalar::Float(value) => StoredScalar::Float(value.to_ne_bytes()),
            Scalar::Bools([]) | Scalar::Floats([]) => self.store(Scalar::Ints(&[])),
            Scalar::Bools(values) => StoredScalar::Bools(self.bools.intern(values)),
            Scalar::Ints(values) => StoredScalar::Ints(self.ints.intern(values)),
            Scalar::Floats(values) => StoredScalar::Floats(self.floats.intern(values)),
            Scalar::Text(text) => StoredScalar::Text(self.texts.intern(text)),
        }
    }

    /// Frees what only storing needs.
    pub(crate) fn finish(&mut self) {
        self.types.finish();
        self.values.finish();
        self.bools.finish();
        self.ints.finish();
        self.floats.finish();
    }

    fn scalar(&self, id: ScalarId) -> Scalar<'_> {
        match self.scalars[id] {
            StoredScalar::Bool(value) => Scalar::Bool(value),
            StoredScalar::Int(bytes) => Scalar::Int(i64::from_ne_bytes(bytes)),
            StoredScalar::Float(bytes) => Scalar::Float(f64::from_ne_bytes(bytes)),
            StoredScalar::Bools(list) => Scalar::Bools(&self.bools[list]),
            StoredScalar::Ints(list) => Scalar::Ints(&self.ints[list]),
            StoredScalar::Floats(list) => Scalar::Floats(&self.floats[list]),
            StoredScalar::Text(text) => Scalar::Text(&self.texts[text]),
        }
    }

    fn type_name(&self, name: Option<StrId>) -> &str {
        name.map_or("", |name| &self.texts[name])
    }
}

impl Trace {
    /// A host event's inputs in order; none without `record_shapes`. This neither parses nor allocates.
    pub fn arguments(&self, id: HostId) -> impl ExactSizeIterator<Item = Argument<'_>> + Clone {
        let tables = &self.input_tables;
        let inputs = self.host.inputs(id);
        let types = inputs.types.map_or(&[][..], |types| &tables.types[types]);
        let values = inputs.values.map_or(&[][..], |values| &tables.values[values]);
        let mut shapes = inputs.shapes.into_iter().flat_map(|shapes| self.shapes[shapes].inputs());
        let count = shapes.clone().count().max(types.len()).max(values.len());
        (0..count).map(move |index| Argument {
            type_name: tables.type_name(types.get(index).copied().flatten()),
            shapes: shapes.next().unwrap_or_default(),
            value: values.get(index).copied().flatten().map(|scalar| tables.scalar(scalar)),
        })
    }

    /// The types of a host event's inputs, such as `float` and `Scalar`; `None` if the file has none.
    pub fn input_types(&self, id: HostId) -> Option<impl Iterator<Item = &str>> {
        let types = &self.input_tables.types[self.host.args_of(id)?.inputs.types?];
        Some(types.iter().map(|&name| self.input_tables.type_name(name)))
    }
}
