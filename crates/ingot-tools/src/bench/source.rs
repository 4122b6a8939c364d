//! The models to time.

use std::fs;
use std::path::PathBuf;

use ingot::Result;
use tempfile::TempDir;

use crate::file::{cannot_write, temporary_folder};

/// A model's file. Every engine reads it afresh, since that is a part of the time to the first result.
pub struct ModelFile {
    /// What results and baselines call it.
    pub(super) name: String,
    pub(super) path: PathBuf,
    _folder: Option<TempDir>,
}

impl ModelFile {
    /// Gives the contents of an ONNX file a temporary one.
    pub fn from_bytes(name: String, bytes: &[u8]) -> Result<Self> {
        let folder = temporary_folder()?;
        let path = folder.path().join(&name);
        fs::write(&path, bytes).map_err(|error| cannot_write(&path, error))?;
        Ok(Self { name, path, _folder: Some(folder) })
    }
}

impl From<PathBuf> for ModelFile {
    fn from(path: PathBuf) -> Self {
        Self { name: path.display().to_string(), path, _folder: None }
    }
}
