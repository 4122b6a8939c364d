//! The data files of a folder.

use std::fs;
use std::path::{Path, PathBuf};

use ingot::Result;

use super::format::Format;
use crate::file::cannot_read;

/// The files of a `wanted` format, in natural order: `2.png` comes before `10.png`. There is at least one.
///
/// Hidden files and subfolders are passed over. So are JSON files among other data, which they usually describe.
pub(super) fn list(folder: &Path, wanted: impl Fn(Format) -> bool) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(|error| cannot_read(folder, error))? {
        let name = PathBuf::from(entry.map_err(|error| cannot_read(folder, error))?.file_name());
        let hidden = name.as_os_str().as_encoded_bytes().starts_with(b".");
        // A broken link stays, to be reported as the sample that it should have been.
        let is_file = || fs::metadata(folder.join(&name)).ok().is_none_or(|found| found.is_file());
        if !hidden && Format::of(&name).is_some_and(&wanted) && is_file() {
            names.push(name);
        }
    }
    let is_json = |name: &PathBuf| Format::of(name) == Some(Format::Json);
    if !names.iter().all(is_json) {
        names.retain(|name| !is_json(name));
    }
    if names.is_empty() {
        return Err(cannot_read(folder, "the folder holds no data file; subfolders are not searched"));
    }
    names.sort_unstable_by(|a, b| {
        natord::compare(&a.to_string_lossy(), &b.to_string_lossy()).then_with(|| a.cmp(b))
    });
    Ok(names.into_iter().map(|name| folder.join(name)).collect())
}
