//! A file that is claimed before the work, and written after it.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use ingot::Result;
use tempfile::TempDir;

use crate::file::{cannot_write, draft, publish};

pub(crate) struct Output<'a> {
    path: &'a Path,
    draft: BufWriter<File>,
}

impl<'a> Output<'a> {
    /// Fails now if the file could not be written later.
    pub(crate) fn new(path: &'a Path) -> Result<Self> {
        let draft = if path.is_dir() { Err(ErrorKind::IsADirectory.into()) } else { draft(path) };
        Ok(Self { path, draft: BufWriter::new(draft.map_err(|error| cannot_write(path, error))?) })
    }

    pub(crate) fn write(mut self, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = content(&mut self.draft).and_then(|()| publish(self.draft.into_inner()?, self.path));
        written.map_err(|error| cannot_write(self.path, error))
    }
}

/// A folder that is removed, with what it holds, when it is dropped.
pub(crate) fn temporary_folder() -> Result<TempDir> {
    TempDir::new().map_err(|error| cannot_write(&std::env::temp_dir(), error))
}
