//! The CPU and the GPUs.

use std::fmt;
use std::mem::size_of;
use std::os::raw::c_int;

use crate::error::{check, signed, text, Result};
use crate::ffi;

/// Where an index lies and works.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum Device {
    /// GPU 0 if it is usable and can run the index, and otherwise the CPU.
    #[default]
    Auto,
    /// The host.
    Cpu,
    /// The GPU of this number, from 0. One that is not there gives [`NoDevice`](crate::Error::NoDevice).
    Gpu(usize),
}

impl Device {
    pub(crate) fn to_c(self) -> Result<c_int> {
        match self {
            Self::Auto => Ok(ffi::NEARSIDE_DEVICE_AUTO),
            Self::Cpu => Ok(ffi::NEARSIDE_DEVICE_CPU),
            Self::Gpu(number) => signed("the GPU's number", number),
        }
    }

    pub(crate) fn from_c(device: c_int) -> Self {
        usize::try_from(device).map_or(Self::Cpu, Self::Gpu)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("the CPU"),
            Self::Gpu(number) => write!(f, "GPU {number}"),
        }
    }
}

/// What [`gpu_info`] tells.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The card's name.
    pub name: String,
    /// (9, 0) for sm_90.
    pub compute_capability: (u32, u32),
    /// The number of streaming multiprocessors.
    pub multiprocessors: u64,
    /// The size of its memory.
    pub total_bytes: u64,
    /// The size of its L2 cache.
    pub l2_bytes: u64,
    /// The most shared memory that a kernel may opt in to.
    pub shared_bytes_per_block: u64,
}

/// The number of usable GPUs: 0 with no driver, and in a build without CUDA.
pub fn gpu_count() -> Result<usize> {
    let mut count = 0;
    // SAFETY: The pointer is to a local.
    check(unsafe { ffi::nearside_device_count(&mut count) })?;
    Ok(count as usize)
}

/// Describes a GPU without setting it up. For one that is not there, the error says why.
pub fn gpu_info(number: usize) -> Result<GpuInfo> {
    let mut facts = ffi::nearside_device_facts { size: size_of::<ffi::nearside_device_facts>(), ..Default::default() };
    // SAFETY: The struct gives its own size.
    check(unsafe { ffi::nearside_device_describe(Device::Gpu(number).to_c()?, &mut facts) })?;
    Ok(GpuInfo {
        // SAFETY: The library ends the name with a NUL.
        name: unsafe { text(facts.name.as_ptr()) },
        compute_capability: (facts.major as u32, facts.minor as u32),
        multiprocessors: facts.multiprocessors,
        total_bytes: facts.total_bytes,
        l2_bytes: facts.l2_bytes,
        shared_bytes_per_block: facts.shared_bytes_per_block,
    })
}
