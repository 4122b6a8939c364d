use std::ops::{Deref, DerefMut};

use crate::allowance;

/// Bytes to which buffers are aligned: a cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

/// The system, or the thread's [`allowance`], refused an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not enough memory: cannot allocate {bytes} bytes")]
pub struct OutOfMemory {
    /// The size that was asked for.
    pub bytes: usize,
}

/// Owned bytes that start at a multiple of [`ALIGNMENT`].
#[derive(Debug)]
pub struct Buffer {
    // Aligning by hand keeps the allocation on `calloc`, which does not touch fresh pages.
    storage: Vec<u8>,
    start: usize,
    len: usize,
}

impl Buffer {
    /// Allocates `len` zero bytes.
    pub fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        allowance::draw(len)?;
        let storage: Vec<u8> = bytemuck::try_zeroed_vec(len.saturating_add(ALIGNMENT))
            .map_err(|()| OutOfMemory { bytes: len })?;
        let start = storage.as_ptr().align_offset(ALIGNMENT);
        Ok(Self { storage, start, len })
    }

    /// Changes the length, allocating only to grow past every earlier length. The contents are unspecified.
    pub fn reuse(&mut self, len: usize) -> Result<(), OutOfMemory> {
        if len > self.storage.len() - self.start {
            *self = Self::zeroed(len)?;
        }
        self.len = len;
        Ok(())
    }
}

impl From<&[u8]> for Buffer {
    fn from(bytes: &[u8]) -> Self {
        let storage = vec![0; bytes.len() + ALIGNMENT];
        let start = storage.as_ptr().align_offset(ALIGNMENT);
        let mut buffer = Self { storage, start, len: bytes.len() };
        buffer.copy_from_slice(bytes);
        buffer
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..self.start + self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..self.start + self.len]
    }
}
