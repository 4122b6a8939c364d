//! Finds and loads onnxruntime's shared library, which Ingot does not ship.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use ingot::{Error, Result};
use ort::environment::Environment;
use ort::logging::LogLevel;

/// Names the library, as for every program that uses the `ort` crate.
const PATH_VARIABLE: &str = "ORT_DYLIB_PATH";

/// Prints the package's folder without importing it. The working folder, which `-c` puts first, is not searched.
const FIND_PACKAGE: &str = "import sys; sys.path = [path for path in sys.path if path]; import importlib.util as u; \
                            print(u.find_spec('onnxruntime').submodule_search_locations[0])";

static PYTHON: OnceLock<PathBuf> = OnceLock::new();

/// Looks for onnxruntime among the packages of this interpreter, and not those of `python3`.
pub fn use_python(interpreter: PathBuf) {
    PYTHON.get_or_init(|| interpreter);
}

/// The one environment that onnxruntime allows in a process.
pub(super) fn environment() -> Result<&'static Environment> {
    static ENVIRONMENT: OnceLock<Result<Environment>> = OnceLock::new();
    ENVIRONMENT.get_or_init(load).as_ref().map_err(Clone::clone)
}

fn load() -> Result<Environment> {
    let fault = |cause: &dyn std::fmt::Display| {
        Error::File(format!(
            "cannot load onnxruntime: {cause}; run `pip install onnxruntime`, or set {PATH_VARIABLE} to its library"
        ))
    };
    let named = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
    let path = named.or_else(in_python_package).ok_or_else(|| fault(&"it is not installed"))?;
    let builder = ort::init_from(path).map_err(|error| fault(&error))?;
    let environment = builder.with_telemetry(false).build().map_err(|error| fault(&error))?;
    // Its errors come back as values.
    environment.set_log_level(LogLevel::Fatal);
    Ok(environment)
}

fn in_python_package() -> Option<PathBuf> {
    let python = PYTHON.get().map_or(Path::new("python3"), PathBuf::as_path);
    let found = Command::new(python).args(["-c", FIND_PACKAGE]).output().ok()?;
    let package = String::from_utf8(found.stdout).ok().filter(|_| found.status.success())?;
    let files = fs::read_dir(Path::new(package.trim_end()).join("capi")).ok()?.flatten();
    let mut libraries =
        files.filter(|file| file.file_name().to_string_lossy().starts_with("libonnxruntime."));
    libraries.next().map(|file| file.path())
}
