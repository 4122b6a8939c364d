//! Reading text, and writing files whole or not at all.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek};
use std::path::{Path, PathBuf};

use ingot::{Error, Result};
use tempfile::TempDir;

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

/// A file without a name beside `path`, so that even a process that is killed leaves nothing behind.
pub(crate) fn draft(path: &Path) -> io::Result<File> {
    tempfile::tempfile_in(parent(&destination(path)?))
}

/// Makes a draft's content appear at `path`, all at once.
pub(crate) fn publish(mut draft: File, path: &Path) -> io::Result<()> {
    draft.rewind()?;
    replace(path, |file| io::copy(&mut draft, file).map(drop))
}

/// Writes a file that appears only when it is complete.
pub(crate) fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    replace(path, write).map_err(|error| cannot_write(path, error))
}

fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<()> {
    let path = &destination(path)?;
    // Created by `File`, so that it has the usual permissions and not a temporary file's.
    let file = tempfile::Builder::new().make_in(parent(path), |name| File::create_new(name))?;
    let mut writer = BufWriter::new(file.as_file());
    write(&mut writer)?;
    writer.into_inner()?;
    file.persist(path)?;
    Ok(())
}

/// The file that writing to `path` replaces: a link stays, and so does `/dev/null`.
fn destination(path: &Path) -> io::Result<PathBuf> {
    match path.metadata() {
        Ok(found) if found.is_file() => path.canonicalize(),
        Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(_) => Err(io::Error::other("it is a pipe or a device; name a file")),
        Err(_) => Ok(path.into()),
    }
}

/// The folder that holds `path`.
pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A folder that is removed, with what it holds, when it is dropped.
pub(crate) fn temporary_folder() -> Result<TempDir> {
    TempDir::new().map_err(|error| cannot_write(&std::env::temp_dir(), error))
}
