//! Saving and loading, in Faiss's format.

use std::ffi::CString;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use crate::callbacks::{self, Callbacks};
use crate::error::{c_string, check, signed, Result};
use crate::handle::Handle;
use crate::{ffi, BinaryIndex, Index, Metric, Options, Placement};

fn c_path(path: impl AsRef<Path>) -> Result<CString> {
    c_string("path", path.as_ref().as_os_str().as_bytes())
}

impl Index {
    /// Writes a new file beside `path`, flushes it to the disk and renames it, so a failure leaves the old file whole.
    /// It ends with a checksum. Searches and changes go on meanwhile.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, Options::new())
    }

    /// [`save`](Self::save) with options.
    pub fn save_with(&self, path: impl AsRef<Path>, options: Options<'_>) -> Result<()> {
        let (index, path) = (self.raw()?, c_path(path)?);
        let (options, callbacks) = options.into_c();
        // SAFETY: The handle and the path are live.
        callbacks
            .during([index as usize, 0], || check(unsafe { ffi::nearside_index_save(index, path.as_ptr(), &options) }))
    }

    /// Reads a file straight to its place, with no second copy of its vectors.
    pub fn load<'a>(path: impl AsRef<Path>, place: impl Into<Placement<'a>>) -> Result<Self> {
        Self::load_with(path, place, Options::new())
    }

    /// [`load`](Self::load) with options.
    pub fn load_with<'a>(
        path: impl AsRef<Path>,
        place: impl Into<Placement<'a>>,
        options: Options<'_>,
    ) -> Result<Self> {
        Self::load_as(c_path(path)?, place.into(), options, false)
    }

    /// The same, but the rows by which an RFlat or Refine index re-ranks stay in the file, which is mapped. Its checksum
    /// is not checked, and the process ends if it is cut short while the index lives.
    pub fn load_rerank_in_file<'a>(
        path: impl AsRef<Path>,
        place: impl Into<Placement<'a>>,
        options: Options<'_>,
    ) -> Result<Self> {
        Self::load_as(c_path(path)?, place.into(), options, true)
    }

    fn load_as(path: CString, place: Placement<'_>, options: Options<'_>, rerank_in_file: bool) -> Result<Self> {
        let load = if rerank_in_file { ffi::nearside_index_load_rerank_in_file } else { ffi::nearside_index_load };
        let (device, resources) = place.to_c()?;
        let (options, callbacks) = options.into_c();
        // SAFETY: Either makes an index, and the arguments outlive the call.
        callbacks.during([0, 0], || unsafe { Self::adopt(|out| load(out, path.as_ptr(), device, resources, &options)) })
    }

    /// Moves the rows by which an RFlat or Refine index re-ranks to a nameless, mapped file in a folder.
    pub fn set_rerank_in_file(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = c_path(folder)?;
        // SAFETY: The handle is live, and the name outlives the call.
        check(unsafe { ffi::nearside_index_rerank_in_file(self.raw()?, folder.as_ptr()) })
    }

    /// Opens the durable index at `path`, or creates it as [`new`](Self::new) would. Each change is on the disk before
    /// its call returns. A file that contradicts the arguments is refused, as is one that is open already.
    pub fn open<'a>(
        path: impl AsRef<Path>,
        dim: usize,
        description: &str,
        metric: Metric,
        place: impl Into<Placement<'a>>,
    ) -> Result<Self> {
        Self::open_as(c_path(path)?, dim, Some(metric.describe(description)?), metric, place.into())
    }

    /// [`open`](Self::open) for a file that exists, whatever it holds.
    pub fn open_existing<'a>(path: impl AsRef<Path>, place: impl Into<Placement<'a>>) -> Result<Self> {
        Self::open_as(c_path(path)?, 0, None, Metric::L2, place.into())
    }

    fn open_as(
        path: CString,
        dim: usize,
        description: Option<CString>,
        metric: Metric,
        place: Placement<'_>,
    ) -> Result<Self> {
        let (dim, (device, resources)) = (signed("dim", dim)?, place.to_c()?);
        let text = description.as_ref().map_or(null(), |text| text.as_ptr());
        // SAFETY: It makes an index, and the arguments outlive the call.
        unsafe {
            Self::adopt(|out| {
                ffi::nearside_index_open_durable(
                    out,
                    path.as_ptr(),
                    dim,
                    text,
                    metric.to_c(),
                    device,
                    resources,
                    null(),
                )
            })
        }
    }

    /// Writes every change of a durable index to its index file, and empties its log. Checkpoints also happen by
    /// themselves, and when the index is dropped.
    pub fn checkpoint(&self) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::nearside_index_checkpoint(self.raw()?, null()) })
    }

    /// Sets how many bytes of log start a checkpoint. With 0 that follows the size of the index.
    pub fn set_log_limit(&self, bytes: usize) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::nearside_index_set_log_limit(self.raw()?, bytes) })
    }

    /// Writes what [`save`](Self::save) does, but for the checksum, to `writer`, and flushes it.
    pub fn write_to(&self, writer: impl Write) -> Result<()> {
        self.write_to_with(writer, Options::new())
    }

    /// [`write_to`](Self::write_to) with options.
    pub fn write_to_with(&self, mut writer: impl Write, options: Options<'_>) -> Result<()> {
        let index = self.raw()?;
        let (options, callbacks) = options.into_c();
        callbacks.writing(&mut writer).during([index as usize, 0], || {
            // SAFETY: The handle is live.
            check(unsafe { ffi::nearside_index_write(index, Some(callbacks::write), null_mut(), &options) })
        })?;
        Ok(writer.flush()?)
    }

    /// Like [`load`](Self::load), from `reader`. It takes no byte past the index, so some of its reads are small.
    pub fn read_from<'a>(reader: impl Read, place: impl Into<Placement<'a>>) -> Result<Self> {
        Self::read_from_with(reader, place, Options::new())
    }

    /// [`read_from`](Self::read_from) with options.
    pub fn read_from_with<'a>(
        mut reader: impl Read,
        place: impl Into<Placement<'a>>,
        options: Options<'_>,
    ) -> Result<Self> {
        let (device, resources) = place.into().to_c()?;
        let (options, callbacks) = options.into_c();
        // SAFETY: It makes an index, and the arguments outlive the call.
        callbacks.reading(&mut reader).during([0, 0], || unsafe {
            Self::adopt(|out| {
                ffi::nearside_index_read(out, Some(callbacks::read), null_mut(), device, resources, &options)
            })
        })
    }
}

impl BinaryIndex {
    /// Like [`Index::save`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path)?;
        // SAFETY: The handle and the path are live.
        check(unsafe { ffi::faiss_write_index_binary_fname(self.raw()?, path.as_ptr()) })
    }

    /// Reads a file and copies it to its place. For that time a second copy lies outside the budgets.
    pub fn load<'a>(path: impl AsRef<Path>, place: impl Into<Placement<'a>>) -> Result<Self> {
        let path = c_path(path)?;
        // SAFETY: It makes an index, and the path outlives the call.
        unsafe { Self::adopt(|out| ffi::faiss_read_index_binary_fname(path.as_ptr(), 0, out)) }?.copy_to(place)
    }

    /// Like [`Index::write_to`].
    pub fn write_to(&self, mut writer: impl Write) -> Result<()> {
        let index = self.raw()?;
        // SAFETY: The sink's two functions are a pair, and it is a FaissIOWriter.
        Callbacks::default().writing(&mut writer).during([index as usize, 0], || unsafe {
            let sink = Handle::new(ffi::faiss_CustomIOWriter_free, |out| {
                ffi::faiss_CustomIOWriter_new(out, Some(callbacks::fwrite))
            })?;
            check(ffi::faiss_write_index_binary_custom(index, sink.raw().cast()))
        })?;
        Ok(writer.flush()?)
    }

    /// Like [`load`](Self::load), from `reader`. It takes no byte past the index.
    pub fn read_from<'a>(mut reader: impl Read, place: impl Into<Placement<'a>>) -> Result<Self> {
        // SAFETY: The source's two functions are a pair, and it is a FaissIOReader.
        let read = Callbacks::default().reading(&mut reader).during([0, 0], || unsafe {
            let source = Handle::new(ffi::faiss_CustomIOReader_free, |out| {
                ffi::faiss_CustomIOReader_new(out, Some(callbacks::fread))
            })?;
            Self::adopt(|out| ffi::faiss_read_index_binary_custom(source.raw().cast(), 0, out))
        })?;
        read.copy_to(place)
    }
}
