//! The kinds of data file.

use std::path::Path;

use crate::file::extension;

/// What a file holds, going by its extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Npy,
    Npz,
    /// The bare elements.
    Raw,
    /// ONNX's `TensorProto`.
    Proto,
    Safetensors,
    /// Polygraphy's.
    Json,
    Picture,
}

impl Format {
    /// The extensions, for messages.
    pub(super) const ALL: &str = ".npy, .npz, .bin, .pb, .safetensors, .json, .png, .jpg or .bmp";

    pub(crate) fn of(path: &Path) -> Option<Self> {
        Some(match &*extension(path) {
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "bin" => Self::Raw,
            "pb" => Self::Proto,
            "safetensors" => Self::Safetensors,
            "json" => Self::Json,
            "png" | "jpg" | "jpeg" | "bmp" => Self::Picture,
            _ => return None,
        })
    }

    /// Whether it holds several arrays, each with a name.
    pub(crate) fn has_names(self) -> bool {
        matches!(self, Self::Npz | Self::Safetensors | Self::Json)
    }
}
