//! The input of an index.

use std::marker::PhantomData;
use std::mem::size_of;
use std::ops::Range;
use std::os::raw::c_void;

use crate::error::{require, Result};
use crate::ffi;

/// The bits of an IEEE 754 half-precision number.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The upper 16 bits of an `f32`.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[repr(transparent)]
pub struct Bf16(pub u16);

mod private {
    /// Only for types with no padding, of which any bits are a value.
    pub trait Sealed {
        const CODE: i32;
    }
}

/// What vectors and buffers are made of: `f32`, [`F16`], [`Bf16`], `i8` or `u8`. Each converts to `f32` exactly.
pub trait Element: private::Sealed + Copy + Default + Send + Sync + 'static {}

macro_rules! elements {
    ($($type:ty = $code:ident),*) => {$(
        impl private::Sealed for $type {
            const CODE: i32 = ffi::$code;
        }
        impl Element for $type {}
    )*};
}

elements! {
    f32 = NEARSIDE_ELEMENT_F32, F16 = NEARSIDE_ELEMENT_F16, Bf16 = NEARSIDE_ELEMENT_BF16, i8 = NEARSIDE_ELEMENT_I8,
    u8 = NEARSIDE_ELEMENT_U8
}

/// Borrowed vectors, one after another. A reference to a slice, an array, a `Vec` or a [`Buffer`](crate::Buffer) of
/// any [`Element`] converts to it.
#[derive(Clone, Copy, Debug)]
pub struct Vectors<'a> {
    data: *const c_void,
    len: usize,
    element_bytes: usize,
    element: i32,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: It stands for a shared slice of plain numbers.
unsafe impl Send for Vectors<'_> {}
// SAFETY: As above.
unsafe impl Sync for Vectors<'_> {}

/// Vectors that were checked against an index, as the arguments of a C call.
pub(crate) struct Rows<'a> {
    pub count: usize,
    pub data: *const c_void,
    pub element: i32,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Vectors<'a> {
    /// # Safety
    /// `data` points to `len` elements, which stay there and do not change for `'a`.
    pub(crate) unsafe fn new<T: Element>(data: *const T, len: usize) -> Self {
        Self { data: data.cast(), len, element_bytes: size_of::<T>(), element: T::CODE, borrow: PhantomData }
    }

    pub(crate) fn part(self, elements: Range<usize>) -> Self {
        assert!(elements.start <= elements.end && elements.end <= self.len);
        // The address may be a device's, so it is not one into an allocation that Rust knows.
        let data = self.data.cast::<u8>().wrapping_add(elements.start * self.element_bytes).cast();
        Self { data, len: elements.len(), ..self }
    }

    pub(crate) fn rows(self, width: usize) -> Result<Rows<'a>> {
        Ok(Rows { count: whole_rows(self.len, width)?, data: self.data, element: self.element, borrow: PhantomData })
    }
}

/// How many vectors of `width` elements there are in `len`.
pub(crate) fn whole_rows(len: usize, width: usize) -> Result<usize> {
    require!(len.checked_rem(width) == Some(0), "{len} elements are not a whole number of vectors of {width}");
    Ok(len / width)
}

pub(crate) fn one_id_each(ids: &[i64], count: usize) -> Result<*const i64> {
    require!(ids.len() == count, "there are {} ids for {count} vectors", ids.len());
    Ok(ids.as_ptr())
}

impl<'a, T: Element> From<&'a [T]> for Vectors<'a> {
    fn from(values: &'a [T]) -> Self {
        // SAFETY: The slice is borrowed for `'a`.
        unsafe { Self::new(values.as_ptr(), values.len()) }
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for Vectors<'a> {
    fn from(values: &'a [T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for Vectors<'a> {
    fn from(values: &'a Vec<T>) -> Self {
        values.as_slice().into()
    }
}
