//! A buffer of bytes as a file.

use std::borrow::{Borrow, BorrowMut};
use std::io::{self, Read, Seek, SeekFrom, Write};

use crate::Buffer;

/// Reads, writes and seeks in a `Buffer<u8>` or a reference to one, as `io::Cursor` does in a slice.
///
/// The buffer does not grow: a write at its end takes nothing, and a seek past it is refused. On a GPU each call is a
/// copy that is waited for, so gather small ones with `BufReader` or `BufWriter`.
#[derive(Debug)]
pub struct BufferCursor<B> {
    buffer: B,
    position: usize,
}

impl<B: Borrow<Buffer<u8>>> BufferCursor<B> {
    /// Starts at position 0.
    pub fn new(buffer: B) -> Self {
        Self { buffer, position: 0 }
    }

    /// The offset of the next byte.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Gives the buffer back.
    pub fn into_inner(self) -> B {
        self.buffer
    }

    fn left(&self) -> usize {
        self.buffer.borrow().len().saturating_sub(self.position)
    }
}

impl<B: Borrow<Buffer<u8>>> Read for BufferCursor<B> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = bytes.len().min(self.left());
        self.buffer.borrow().read_at(self.position, &mut bytes[..count])?;
        self.position += count;
        Ok(count)
    }
}

impl<B: BorrowMut<Buffer<u8>>> Write for BufferCursor<B> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(self.left());
        self.buffer.borrow_mut().write_at(self.position, &bytes[..count])?;
        self.position += count;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<B: Borrow<Buffer<u8>>> Seek for BufferCursor<B> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let end = self.buffer.borrow().len() as i128;
        let position = match to {
            SeekFrom::Start(offset) => i128::from(offset),
            SeekFrom::End(offset) => end + i128::from(offset),
            SeekFrom::Current(offset) => self.position as i128 + i128::from(offset),
        };
        if !(0..=end).contains(&position) {
            let message = format!("the position is {position}; it must be from 0 to {end}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        self.position = position as usize;
        Ok(position as u64)
    }
}
