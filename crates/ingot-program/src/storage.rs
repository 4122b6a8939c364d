use std::ops::{Deref, DerefMut, Range};

use ingot_tensor::{Buffer, OutOfMemory};
use memmap2::MmapMut;

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed, aligned host memory for arenas and weights.
///
/// Large blocks ask for huge pages, which are quicker both to fault in and to translate.
#[derive(Debug)]
pub struct Storage(Kind);

#[derive(Debug)]
enum Kind {
    Heap(Buffer),
    Pages(MmapMut, Range<usize>),
}

impl Storage {
    /// Allocates `bytes` bytes.
    pub fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        if bytes < HUGE_PAGE / 4 {
            return Buffer::zeroed(bytes).map(|buffer| Self(Kind::Heap(buffer)));
        }
        // Room to round both ends to whole huge pages. What is never touched costs nothing.
        let pages =
            MmapMut::map_anon(bytes.saturating_add(2 * HUGE_PAGE)).map_err(|_| OutOfMemory { bytes })?;
        #[cfg(target_os = "linux")]
        pages.advise(memmap2::Advice::HugePage).ok(); // Only a hint.
        let start = pages.as_ptr().align_offset(HUGE_PAGE);
        Ok(Self(Kind::Pages(pages, start..start + bytes)))
    }
}

impl Default for Storage {
    fn default() -> Self {
        Self(Kind::Heap(Buffer::from(&[][..])))
    }
}

impl Deref for Storage {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Kind::Heap(buffer) => buffer,
            Kind::Pages(pages, range) => &pages[range.clone()],
        }
    }
}

impl DerefMut for Storage {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Kind::Heap(buffer) => buffer,
            Kind::Pages(pages, range) => &mut pages[range.clone()],
        }
    }
}
