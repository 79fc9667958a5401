//! What callers pass as data, and the bytes that the engines see of it.

use std::ops::{Deref, DerefMut};

use half::{bf16, f16};
use rankwise_schema::DType;
use sealed::Sealed;

use crate::Result;
use crate::error::require;
use crate::loan::BytesMut;

/// A type that ranks can exchange: the four floats, integers of 8 to 64 bits, and `bool`.
pub trait Element: sealed::Element + Copy + Send + Sync + 'static {
    /// The name of this type at run time.
    const DTYPE: DType;
}

/// Elements that a call reads: a slice, array or vector of an [`Element`], or [`Untyped`] bytes.
pub trait Buffer: sealed::Read {}
impl<B: sealed::Read + ?Sized> Buffer for B {}

/// A [`Buffer`] that a call may also write.
pub trait BufferMut: Buffer + sealed::Write {}
impl<B: Buffer + sealed::Write + ?Sized> BufferMut for B {}

/// Bytes whose element type is known only at run time.
///
/// `B` is anything that lends out bytes: `&[u8]`, `&mut [u8]`, or an owner such as a handle to a
/// tensor.
#[derive(Debug)]
pub struct Untyped<B> {
    dtype: DType,
    bytes: B,
}

impl<B: AsRef<[u8]>> Untyped<B> {
    /// Treats `bytes` as elements of `dtype`. Fails unless they are whole elements that
    /// stay aligned, which those of a byte array passed by value do not.
    #[inline]
    pub fn new(dtype: DType, bytes: B) -> Result<Self> {
        let (lent, stray_bits) = (bytes.as_ref(), dtype.size() - 1);
        require!(
            lent.len() & stray_bits == 0,
            "{} bytes are not whole {dtype} elements",
            lent.len()
        );
        let address = lent.as_ptr().addr();
        let shifts_when_moved = align_of::<B>() < dtype.size()
            && address.wrapping_sub((&raw const bytes).addr()) < size_of::<B>();
        require!(
            lent.is_empty() || (address & stray_bits == 0 && !shifts_when_moved),
            "{dtype} elements must be aligned to {} bytes",
            dtype.size()
        );
        Ok(Self { dtype, bytes })
    }

    /// Gives the bytes back.
    pub fn into_inner(self) -> B {
        self.bytes
    }
}

pub(crate) use sealed::View;

mod sealed {
    use super::{DType, ViewMut};

    pub trait Element: bytemuck::NoUninit {
        fn view_mut(elements: &mut [Self]) -> Sealed<'_>;
    }

    pub trait Read {
        fn view(&self) -> View<'_>;
    }

    pub trait Write {
        fn view_mut(&mut self) -> Sealed<'_>;
    }

    #[derive(Clone, Copy)]
    pub struct View<'a> {
        pub(crate) dtype: DType,
        pub(crate) bytes: &'a [u8],
    }

    /// Users can call these traits' methods through a bound, so what they get must be of no use.
    pub struct Sealed<'a>(pub(super) ViewMut<'a>);
}

/// The bytes of a buffer that a call may write.
pub(crate) struct ViewMut<'a> {
    pub(crate) dtype: DType,
    pub(crate) bytes: BytesMut<'a>,
}

impl<'a> ViewMut<'a> {
    #[inline]
    pub(crate) fn of(buffer: &'a mut (impl BufferMut + ?Sized)) -> Self {
        buffer.view_mut().0
    }
}

impl Deref for ViewMut<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes.get()
    }
}

impl DerefMut for ViewMut<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.bytes.get_mut()
    }
}

macro_rules! numbers {
    ($($number:ty => $dtype:ident),+) => {$(
        impl Element for $number {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Element for $number {
            #[inline]
            fn view_mut(elements: &mut [Self]) -> Sealed<'_> {
                let bytes = BytesMut::new(bytemuck::cast_slice_mut(elements));
                Sealed(ViewMut { dtype: DType::$dtype, bytes })
            }
        }
    )+};
}
numbers!(
    f16 => Float16, bf16 => BFloat16, f32 => Float32, f64 => Float64,
    i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64,
    u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64
);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Element for bool {
    fn view_mut(elements: &mut [Self]) -> Sealed<'_> {
        Sealed(ViewMut { dtype: DType::Bool, bytes: BytesMut::of_bools(elements) })
    }
}

macro_rules! sequences {
    ($([$($generics:tt)*] $sequence:ty),+) => {$(
        impl<T: Element, $($generics)*> sealed::Read for $sequence {
            fn view(&self) -> View<'_> {
                View { dtype: T::DTYPE, bytes: bytemuck::cast_slice(&self[..]) }
            }
        }

        impl<T: Element, $($generics)*> sealed::Write for $sequence {
            fn view_mut(&mut self) -> Sealed<'_> {
                T::view_mut(&mut self[..])
            }
        }
    )+};
}
sequences!([] [T], [] Vec<T>, [] Box<[T]>, [] &mut [T], [const N: usize] [T; N]);

impl<B: AsRef<[u8]>> sealed::Read for Untyped<B> {
    fn view(&self) -> View<'_> {
        View { dtype: self.dtype, bytes: self.bytes.as_ref() }
    }
}

impl<B: AsMut<[u8]>> sealed::Write for Untyped<B> {
    fn view_mut(&mut self) -> Sealed<'_> {
        Sealed(ViewMut { dtype: self.dtype, bytes: BytesMut::new(self.bytes.as_mut()) })
    }
}
