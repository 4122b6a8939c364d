//! Parses a model, or says what the file is instead.

use bytes::Bytes;
use ingot_graph::{Error, Result};
use prost::Message;

use crate::proto::ModelProto;

/// The tag of the IR version, the field that models start with.
const FIRST_BYTE: u8 = 0x08;

/// Files that get mistaken for models: where their mark is, the mark, and what to tell the user.
const OTHER_FORMATS: &[(usize, &[u8], &str)] = &[
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive; unpack it or, if it is a PyTorch checkpoint, use torch.onnx.export"),
    (0, b"\x80\x02", "a Python pickle; if it is a PyTorch checkpoint, use torch.onnx.export"),
    (0, b"\x80\x04", "a Python pickle; export the model in it to ONNX"),
    (0, b"\x80\x05", "a Python pickle; export the model in it to ONNX"),
    (0, b"\x1f\x8b", "a gzip archive; unpack it first"),
    (0, b"\x89HDF", "an HDF5 file; if it is a Keras model, export it to ONNX"),
    (0, b"\x93NUMPY", "a numpy array"),
    (0, b"\x89PNG", "a PNG picture"),
    (0, b"\xff\xd8\xff", "a JPEG picture"),
    (0, b"GGUF", "a GGUF file; use an ONNX export of the model"),
    (4, b"TFL3", "a TFLite model; convert it to ONNX"),
    (4, b"ORTM", "in onnxruntime's own format; use the .onnx file that it was made from"),
    (8, b"{\"", "a safetensors file, which holds weights but no graph; export the model to ONNX"),
];

/// Parses a file's contents. The model has a graph, and its `raw_data` fields are slices of `bytes`.
pub fn decode(bytes: &Bytes) -> Result<ModelProto> {
    let fault = match ModelProto::decode(bytes.clone()) {
        Ok(model) if model.graph.is_none() => "it has no graph".to_owned(),
        Ok(model) if model.opset_import.is_empty() && model.ir_version() >= 3 => "it has no opset".to_owned(),
        Ok(model) => return Ok(model),
        // The message goes on from the path of fields, which can be long, to the cause.
        Err(error) => error.to_string().rsplit(": ").next().unwrap_or_default().to_owned(),
    };
    Err(Error::File(match (bytes.first(), other_format(bytes)) {
        (None, _) => "the file is empty".to_owned(),
        (_, Some(format)) => format!("not an ONNX model: it is {format}"),
        _ if fault.contains("recursion") => "the model's graphs or types are nested too deeply".to_owned(),
        (Some(&FIRST_BYTE), _) => {
            format!("the ONNX model is truncated or damaged ({fault}); download or export it again")
        }
        _ => "not an ONNX model".to_owned(),
    }))
}

fn other_format(bytes: &[u8]) -> Option<&'static str> {
    let marked = |at: usize, mark: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(mark));
    let known = OTHER_FORMATS.iter().find(|(at, mark, _)| marked(*at, mark)).map(|&(.., format)| format);
    known.or(match bytes.trim_ascii_start().first() {
        Some(b'<') => Some("HTML or XML; a download may have saved a web page in place of the file"),
        Some(b'{') => Some("JSON text"),
        _ => None,
    })
}
