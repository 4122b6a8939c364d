//! ONNX's `.pb` files, which hold one tensor each.

use std::fs;
use std::path::{Path, PathBuf};

use ingot::{Result, Tensor};

use crate::file::cannot_read;

/// The tensor's name, which may be empty, and its values.
pub(super) fn read(path: &Path) -> Result<(String, Tensor)> {
    let bytes = fs::read(path).map_err(|error| cannot_read(path, error))?;
    ingot_onnx::decode_tensor(bytes).map_err(|error| cannot_read(path, error))
}

/// The files `input_0.pb`, `input_1.pb` and so on, or those of another `role`, in one of ONNX's test data sets.
pub(super) fn numbered(folder: &Path, role: &str) -> Vec<PathBuf> {
    (0..).map(|number| folder.join(format!("{role}_{number}.pb"))).take_while(|file| file.is_file()).collect()
}
