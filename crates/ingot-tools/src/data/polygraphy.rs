//! Polygraphy's JSON files, in which each array is a `.npy` file in base64.
//!
//! Inputs are a list of objects that map names to arrays, or one such object. Outputs are a `RunResults`, which
//! lists the iterations of each runner.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use base64::engine::general_purpose::STANDARD;
use base64::read::DecoderReader;
use base64::write::EncoderWriter;
use ingot::{Result, Tensor, TensorView};
use serde_json::Value;

use super::{Named, Role, npy};
use crate::file::cannot_read;

/// The runner that Ingot's outputs are saved under.
const RUNNER: &str = "ingot";
const CLASS: &str = "polygraphy_class";

/// The iterations of one runner. Inputs have no runner.
pub(super) type Series = (Option<String>, Vec<Named>);

/// Reads a file of inputs or of outputs.
pub(super) fn read(path: &Path) -> Result<Vec<Series>> {
    let read = || {
        let document = serde_json::from_str(&encoding_rs::UTF_8.decode(&fs::read(path)?).0)?;
        series(document)
    };
    read().map_err(|error| cannot_read(path, error))
}

fn series(mut document: Value) -> io::Result<Vec<Series>> {
    if !document["lst"].is_array() {
        let iterations = if let Value::Array(list) = document { list } else { vec![document] };
        return Ok(vec![(None, iterations.into_iter().map(arrays).collect::<io::Result<_>>()?)]);
    }
    let runners: Vec<(String, Vec<Value>)> =
        serde_json::from_value(document["lst"].take()).map_err(|_| foreign())?;
    let outputs = |mut iteration: Value| arrays(iteration.get_mut("outputs").ok_or_else(foreign)?.take());
    let runner = |(name, iterations): (String, Vec<Value>)| {
        Ok((Some(name), iterations.into_iter().map(outputs).collect::<io::Result<_>>()?))
    };
    runners.into_iter().map(runner).collect()
}

fn arrays(object: Value) -> io::Result<Named> {
    let Value::Object(arrays) = object else { return Err(foreign()) };
    let named = |(name, value): (String, Value)| match array(value.get("values").unwrap_or(&value)) {
        Ok(tensor) => Ok((name, tensor)),
        Err(error) => Err(io::Error::other(format!("{name:?}: {error}"))),
    };
    arrays.into_iter().map(named).collect()
}

fn array(value: &Value) -> io::Result<Tensor> {
    match value["array"].as_str() {
        Some(text) => npy::decode(DecoderReader::new(text.as_bytes(), &STANDARD)),
        None if value["tensor"].is_string() => Err(io::Error::other(
            "it is a pickled PyTorch tensor, which is unsafe to load; save a numpy array",
        )),
        None => Err(foreign()),
    }
}

fn foreign() -> io::Error {
    io::Error::other("it is not what Polygraphy's --save-inputs or --save-outputs writes")
}

/// What stands before and after the iterations of a file, which commas separate.
pub(super) fn brackets(role: Role) -> [String; 2] {
    match role {
        Role::Inputs => ["[".into(), "]\n".into()],
        Role::Outputs => {
            [format!(r#"{{"lst": [["{RUNNER}", ["#), format!("]]], \"{CLASS}\": \"RunResults\"}}\n")]
        }
    }
}

/// Writes one iteration. `runtime` is kept with outputs.
pub(super) fn write(
    file: &mut impl Write,
    role: Role,
    arrays: &[(&str, TensorView<'_>)],
    runtime: Duration,
) -> io::Result<()> {
    let [open, before, after, close] = match role {
        Role::Inputs => ["{", "", "", "}"].map(String::from),
        Role::Outputs => [
            r#"{"outputs": {"#.into(),
            r#"{"values": "#.into(),
            format!(r#", "{CLASS}": "LazyArray"}}"#),
            format!(
                r#"}}, "runtime": {:?}, "runner_name": "{RUNNER}", "{CLASS}": "IterationResult"}}"#,
                runtime.as_secs_f64()
            ),
        ],
    };
    write!(file, "{open}")?;
    for (place, &(name, tensor)) in arrays.iter().enumerate() {
        let comma = if place == 0 { "" } else { "," };
        write!(file, "{comma}\n{}: {before}{{\"array\": \"", Value::from(name))?;
        let mut text = EncoderWriter::new(&mut *file, &STANDARD);
        npy::encode(&mut text, tensor)?;
        write!(text.finish()?, r#"", "{CLASS}": "ndarray"}}{after}"#)?;
    }
    write!(file, "{close}")
}
