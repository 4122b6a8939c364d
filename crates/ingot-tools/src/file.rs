//! Reading text, and writing files whole or not at all.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use ingot::{Error, Result};
use tempfile::NamedTempFile;

pub(crate) fn cannot_read(path: &Path, cause: impl Display) -> Error {
    Error::File(format!("cannot read {}: {cause}", path.display()))
}

pub(crate) fn cannot_write(path: &Path, cause: impl Display) -> Error {
    Error::File(format!("cannot write {}: {cause}", path.display()))
}

/// The extension in lower case; empty if there is none.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// A text file's lines, trimmed, without the blank ones.
pub(crate) fn read_lines(path: &Path) -> Result<Vec<String>> {
    let bytes = fs::read(path).map_err(|error| cannot_read(path, error))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        return Err(cannot_read(path, "it is not UTF-8 text; save it as UTF-8"));
    }
    Ok(text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect())
}

/// A file that appears at its path when it is [committed](Self::commit), and leaves no trace otherwise.
pub(crate) struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let folder = path.parent().unwrap_or(path);
        // Created by `File`, so that it has the usual permissions and not a temporary file's.
        let file = tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft));
        Ok(Self { file: file.map_err(|error| cannot_write(path, error))?, path: path.into() })
    }

    pub(crate) fn commit(self) -> Result<()> {
        self.file.persist(&self.path).map(drop).map_err(|error| cannot_write(&self.path, error.error))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for Draft {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
