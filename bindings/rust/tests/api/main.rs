//! The crate as its users see it. One program, since each takes a second to link.

#![forbid(unsafe_code)]

#[macro_use]
mod support;

mod binary;
mod buffers;
mod contents;
mod documents;
mod files;
mod indexes;
mod resources;
mod selection;
mod threads;
mod training;
