//! Device, pinned, managed and ordinary memory within a budget.

use std::mem::{size_of, size_of_val};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;

use crate::error::{check, require, room_for, Result};
use crate::handle::Handle;
use crate::{ffi, Device, Element, Resources, Vectors};

/// Where a buffer lies. The number is that of the GPU whose streams run its operations.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum BufferKind {
    /// The GPU's own memory, in the device budget. Only an index on that GPU can read it.
    Device(usize),
    /// Host memory that every GPU can reach, in the pinned budget.
    Pinned(usize),
    /// Memory that moves between the host and the GPUs on demand, in the device budget.
    Managed(usize),
    /// Ordinary memory, which needs no GPU, in the host budget.
    Host,
}

/// A fixed number of elements that counts against the budgets of its [`Resources`]. An index reads `&buffer` in place.
///
/// Offsets and lengths count elements. Every operation is complete on return, and a range that does not lie within
/// the buffer is refused before anything moves. What is borrowed from a buffer cannot outlive it:
///
/// ```compile_fail,E0505
/// fn misuse(buffer: nearside::Buffer<f32>, index: &nearside::Index) -> nearside::Result<()> {
///     let vectors = buffer.vectors(0..2)?;
///     drop(buffer);
///     index.add(vectors)
/// }
/// ```
#[derive(Debug)]
pub struct Buffer<T: Element> {
    handle: Handle<ffi::nearside_buffer>,
    data: NonNull<T>,
    len: usize,
    kind: BufferKind,
}

// SAFETY: It owns its elements as a `Vec` does, and changes them only through `&mut self`.
unsafe impl<T: Element> Send for Buffer<T> {}
// SAFETY: As above.
unsafe impl<T: Element> Sync for Buffer<T> {}

impl<T: Element> Buffer<T> {
    /// Allocates `len` zeros.
    pub fn zeroed(resources: &Resources, kind: BufferKind, len: usize) -> Result<Self> {
        let mut buffer = Self::uninitialised(resources, kind, len)?;
        buffer.fill(T::default())?;
        Ok(buffer)
    }

    /// Allocates a copy of `values`.
    pub fn from_slice(resources: &Resources, kind: BufferKind, values: &[T]) -> Result<Self> {
        let mut buffer = Self::uninitialised(resources, kind, values.len())?;
        buffer.write_at(0, values)?;
        Ok(buffer)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where it lies.
    pub fn kind(&self) -> BufferKind {
        self.kind
    }

    /// Copies `values` to `offset`.
    pub fn write_at(&mut self, offset: usize, values: &[T]) -> Result<()> {
        let (offset, bytes) = (self.byte_offset(offset, values.len())?, size_of_val(values));
        // SAFETY: The size is that of the slice, and with no order the copy is complete on return.
        check(unsafe {
            ffi::nearside_buffer_write(self.handle.raw(), offset, values.as_ptr().cast(), bytes, ptr::null())
        })
    }

    /// Fills `values` from `offset`.
    pub fn read_at(&self, offset: usize, values: &mut [T]) -> Result<()> {
        let (offset, bytes) = (self.byte_offset(offset, values.len())?, size_of_val(values));
        // SAFETY: The size is that of the slice, and with no order the copy is complete on return.
        check(unsafe {
            ffi::nearside_buffer_read(self.handle.raw(), offset, values.as_mut_ptr().cast(), bytes, ptr::null())
        })
    }

    /// Copies all elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = room_for(self.len)?;
        values.resize(self.len, T::default());
        self.read_at(0, &mut values)?;
        Ok(values)
    }

    /// Copies `range` of `source`, which may be of any kind and resources, to `offset`.
    pub fn copy_from(&mut self, offset: usize, source: &Self, range: Range<usize>) -> Result<()> {
        let (from, to) = (source.start_of(&range)?, self.byte_offset(offset, range.len())?);
        let bytes = range.len() * size_of::<T>();
        // SAFETY: The handles are live and differ, and with no order the copy is complete on return.
        check(unsafe {
            ffi::nearside_buffer_copy(self.handle.raw(), to, source.handle.raw(), from, bytes, ptr::null())
        })
    }

    /// Sets every element to `value`.
    pub fn fill(&mut self, value: T) -> Result<()> {
        let (pattern, size) = (ptr::addr_of!(value).cast(), size_of::<T>());
        // SAFETY: The pattern is copied, and with no order the fill is complete on return.
        check(unsafe { ffi::nearside_buffer_fill(self.handle.raw(), 0, self.len * size, pattern, size, ptr::null()) })
    }

    /// Moves managed memory to a GPU or the CPU, ahead of its use there. Other kinds cannot move.
    pub fn migrate(&self, to: Device) -> Result<()> {
        require!(to != Device::Auto, "a buffer migrates to Device::Cpu or Device::Gpu, not to Device::Auto");
        // SAFETY: The handle is live, and the address stays.
        check(unsafe { ffi::nearside_buffer_migrate(self.handle.raw(), to.to_c()?, ptr::null()) })
    }

    /// A range of the elements, for an index to read: in place, or from another device as a copy.
    pub fn vectors(&self, range: Range<usize>) -> Result<Vectors<'_>> {
        self.start_of(&range)?;
        // SAFETY: The range is within the buffer, which is borrowed.
        Ok(unsafe { Vectors::new(self.as_ptr().wrapping_add(range.start), range.len()) })
    }

    /// The elements of a host or pinned buffer, in place; `None` for the other kinds.
    pub fn as_slice(&self) -> Option<&[T]> {
        // SAFETY: The elements are on the host, initialised and aligned.
        self.on_host().then(|| unsafe { slice::from_raw_parts(self.as_ptr(), self.len) })
    }

    /// The elements of a host or pinned buffer, in place; `None` for the other kinds.
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        // SAFETY: The elements are on the host, initialised and aligned, and no work on them is queued.
        self.on_host().then(|| unsafe { slice::from_raw_parts_mut(self.data.as_ptr(), self.len) })
    }

    /// The address of the elements, for other CUDA code to read.
    pub fn as_ptr(&self) -> *const T {
        self.data.as_ptr()
    }

    /// The address of the elements, for other CUDA code to write. Work on CUDA's legacy stream comes before the
    /// library's next use of the buffer. Other work must end before that, and all work before a slice is taken.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.data.as_ptr()
    }

    /// Managed memory does not count: some systems forbid the host to touch it while any kernel runs.
    fn on_host(&self) -> bool {
        matches!(self.kind, BufferKind::Host | BufferKind::Pinned(_))
    }

    /// The caller must write every element before it hands the buffer out.
    fn uninitialised(resources: &Resources, kind: BufferKind, len: usize) -> Result<Self> {
        let most = isize::MAX as usize / size_of::<T>();
        require!(len <= most, "len is {len}; it must be at most {most}");
        let (code, gpu) = match kind {
            BufferKind::Device(gpu) => (ffi::NEARSIDE_BUFFER_DEVICE, gpu),
            BufferKind::Pinned(gpu) => (ffi::NEARSIDE_BUFFER_PINNED, gpu),
            BufferKind::Managed(gpu) => (ffi::NEARSIDE_BUFFER_MANAGED, gpu),
            BufferKind::Host => (ffi::NEARSIDE_BUFFER_HOST, 0),
        };
        let options = ffi::nearside_buffer_options {
            size: size_of::<ffi::nearside_buffer_options>(),
            kind: code,
            device: Device::Gpu(gpu).to_c()?,
            ..Default::default()
        };
        let mut facts =
            ffi::nearside_buffer_facts { size: size_of::<ffi::nearside_buffer_facts>(), ..Default::default() };
        // SAFETY: The first two functions are a pair, and the structs give their own sizes.
        unsafe {
            let handle = Handle::new(ffi::nearside_buffer_free, |out| {
                ffi::nearside_buffer_new(out, resources.raw(), len * size_of::<T>(), &options)
            })?;
            check(ffi::nearside_buffer_describe(handle.raw(), &mut facts))?;
            Ok(Self { handle, data: NonNull::new(facts.data.cast()).unwrap_or_else(NonNull::dangling), len, kind })
        }
    }

    fn byte_offset(&self, offset: usize, count: usize) -> Result<usize> {
        let len = self.len;
        require!(
            offset <= len && count <= len - offset,
            "{count} elements from {offset} pass the buffer's end at {len}"
        );
        Ok(offset * size_of::<T>())
    }

    fn start_of(&self, range: &Range<usize>) -> Result<usize> {
        require!(range.start <= range.end, "the range {range:?} ends before it starts");
        self.byte_offset(range.start, range.len())
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Vectors<'a> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        // SAFETY: The buffer is borrowed for `'a`.
        unsafe { Self::new(buffer.as_ptr(), buffer.len) }
    }
}
