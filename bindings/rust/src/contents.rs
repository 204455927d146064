//! What an index is and holds, and putting several together.

use std::os::raw::c_int;

use crate::error::{c_string, check, room_for, text, Result};
use crate::{ffi, Index, Placement};

impl Index {
    /// The description that makes an empty index like this one, also if this came from a file.
    pub fn description(&self) -> Result<String> {
        let mut bytes = [0; ffi::NEARSIDE_DESCRIPTION_BYTES];
        // SAFETY: The capacity is the array's, and a call that succeeds leaves a C string there.
        unsafe {
            check(ffi::nearside_index_describe(self.raw()?, bytes.as_mut_ptr(), bytes.len()))?;
            Ok(text(bytes.as_ptr()))
        }
    }

    /// A setting that [`set_parameter`](Self::set_parameter) takes, or "nlist". One that the index does not have gives
    /// [`Unsupported`](crate::Error::Unsupported).
    pub fn parameter(&self, name: &str) -> Result<f64> {
        let (name, mut value) = (c_string("name", name)?, 0.0);
        // SAFETY: The handle and the name are live.
        check(unsafe { ffi::nearside_index_setting(self.raw()?, name.as_ptr(), &mut value) })?;
        Ok(value)
    }

    /// Whether a vector has this id.
    pub fn contains(&self, id: i64) -> Result<bool> {
        let mut found = 0;
        // SAFETY: There is one id, and room for one answer.
        check(unsafe { ffi::nearside_index_contains(self.raw()?, 1, &id, &mut found) })?;
        Ok(found != 0)
    }

    /// The id of each vector, in the order of storing.
    pub fn ids(&self) -> Result<Vec<i64>> {
        let mut count = self.len() as i64;
        loop {
            let mut ids = room_for(count as usize)?;
            ids.resize(count as usize, 0);
            // SAFETY: The capacity is the vector's length.
            check(unsafe { ffi::nearside_index_ids(self.raw()?, count, ids.as_mut_ptr(), &mut count) })?;
            // Otherwise an add came in between.
            if count as usize <= ids.len() {
                ids.truncate(count as usize);
                return Ok(ids);
            }
        }
    }

    /// Adds the vectors of `other`, with their ids if the index takes ids. The two must have the same description and
    /// training, so no vector is coded twice.
    pub fn merge(&self, other: &Index) -> Result<()> {
        // SAFETY: The handles are live.
        check(unsafe { ffi::nearside_index_merge(self.raw()?, other.raw()?) })
    }

    /// Makes a copy that has a part of the vectors in each place, and acts as one index.
    pub fn shards<'a>(&self, places: impl IntoIterator<Item = impl Into<Placement<'a>>>) -> Result<Self> {
        self.distribute(ffi::NEARSIDE_SHARDS, places.into_iter().map(Into::into))
    }

    /// Makes a copy that has all the vectors in each place, and shares searches among them.
    pub fn replicas<'a>(&self, places: impl IntoIterator<Item = impl Into<Placement<'a>>>) -> Result<Self> {
        self.distribute(ffi::NEARSIDE_REPLICAS, places.into_iter().map(Into::into))
    }

    fn distribute<'a>(&self, layout: c_int, places: impl Iterator<Item = Placement<'a>>) -> Result<Self> {
        let places = places.map(|place| place.to_c()).collect::<Result<Vec<_>>>()?;
        let (devices, resources): (Vec<_>, Vec<_>) = places.into_iter().unzip();
        let source = self.raw()?;
        // SAFETY: It makes an index. The arrays are equally long, and the resources are borrowed for the call.
        unsafe {
            Self::adopt(|out| {
                ffi::nearside_index_distribute(out, source, layout, devices.len(), devices.as_ptr(), resources.as_ptr())
            })
        }
    }
}
