//! Budgets, and the placing of indexes within them.

use std::mem::size_of;
use std::os::raw::c_int;
use std::ptr;
use std::sync::Arc;

use crate::error::{check, Result};
use crate::handle::Handle;
use crate::{ffi, Device, Statistics};

/// A kind of memory that has a budget.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Memory {
    /// On all GPUs together.
    Device,
    /// Page-locked host memory.
    Pinned,
    /// What indexes and buffers hold in ordinary memory.
    Host,
}

/// Streams and scratch memory under one set of budgets. A clone is the same object, and indexes and buffers keep it
/// alive.
#[derive(Clone, Debug)]
pub struct Resources(Arc<Handle<ffi::FaissGpuResourcesProvider>>);

impl Resources {
    /// Makes resources with no budget. It touches no device, so it succeeds where there is none.
    pub fn new() -> Result<Self> {
        // SAFETY: The two functions are a pair.
        unsafe { Handle::new(ffi::faiss_StandardGpuResources_free, |out| ffi::faiss_StandardGpuResources_new(out)) }
            .map(|handle| Self(Arc::new(handle)))
    }

    /// The place for an index that is to use these resources on `device`.
    pub fn on(&self, device: Device) -> Placement<'_> {
        Placement { device, resources: Some(self) }
    }

    /// Sets a hard limit, or with `None` lifts it. A limit below what stays in use is refused.
    pub fn set_budget(&self, memory: Memory, bytes: impl Into<Option<usize>>) -> Result<()> {
        let memory = match memory {
            Memory::Device => ffi::NEARSIDE_MEMORY_DEVICE,
            Memory::Pinned => ffi::NEARSIDE_MEMORY_PINNED,
            Memory::Host => ffi::NEARSIDE_MEMORY_HOST,
        };
        let bytes = bytes.into().unwrap_or(ffi::NEARSIDE_UNLIMITED);
        // SAFETY: The handle is live.
        check(unsafe { ffi::nearside_resources_set_budget(self.raw(), memory, bytes) })
    }

    /// Sets the most scratch memory that each of a GPU's lanes keeps between calls. Any size works.
    pub fn set_scratch_limit(&self, bytes: usize) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::faiss_StandardGpuResources_setTempMemory(self.raw(), bytes) })
    }

    /// Sets the most pinned memory that is kept for copies. Any size works.
    pub fn set_staging_limit(&self, bytes: usize) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::faiss_StandardGpuResources_setPinnedMemory(self.raw(), bytes) })
    }

    /// Frees the scratch and staging memory that no call is using.
    pub fn trim(&self) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::nearside_resources_trim(self.raw()) })
    }

    /// Reads the statistics without waiting for any search. While calls run, the fields are not of one instant.
    pub fn statistics(&self) -> Result<Statistics> {
        let mut read = ffi::nearside_statistics { size: size_of::<ffi::nearside_statistics>(), ..Default::default() };
        // SAFETY: The handle is live, and the struct gives its own size.
        check(unsafe { ffi::nearside_resources_statistics(self.raw(), &mut read) })?;
        Ok(Statistics::from_c(&read))
    }

    pub(crate) fn raw(&self) -> *mut ffi::FaissGpuResourcesProvider {
        self.0.raw()
    }
}

/// Where an index goes: the result of [`Resources::on`], or a bare [`Device`], which gives the index resources of its
/// own with no budget.
#[derive(Clone, Copy, Debug)]
pub struct Placement<'a> {
    device: Device,
    resources: Option<&'a Resources>,
}

impl Placement<'_> {
    pub(crate) fn to_c(self) -> Result<(c_int, *mut ffi::FaissGpuResourcesProvider)> {
        Ok((self.device.to_c()?, self.resources.map_or(ptr::null_mut(), Resources::raw)))
    }
}

impl From<Device> for Placement<'_> {
    fn from(device: Device) -> Self {
        Self { device, resources: None }
    }
}
