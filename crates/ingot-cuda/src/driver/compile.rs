//! Compiles generated kernels with NVRTC, and keeps their code on disk.

use std::ffi::CString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr};

use cudarc::nvrtc::sys::{self, nvrtcResult};
use ingot_graph::{Error, Key, Result};

use super::libraries::call;
use super::{Status, create, output};
use crate::Chip;
use crate::kernels::{COMMON, Launch};

const PRIMITIVES: &str = include_str!("primitives.cuh");

impl Status for nvrtcResult {
    fn check(self) -> Result<()> {
        self.result().map_err(|_| Error::Device(format!("NVRTC failed: {self:?}")))
    }
}

fn c_string(text: String) -> CString {
    CString::new(text).expect("generated text has no NUL")
}

/// The name that profilers show.
pub(super) fn entry_name(launch: &Launch) -> CString {
    c_string(format!("ingot_{}", launch.name))
}

/// A kernel's whole source, and the options to compile it with.
fn unit(launch: &Launch, chip: &Chip) -> (String, [String; 3]) {
    let source = format!(
        "{PRIMITIVES}{COMMON}{}\nextern \"C\" __global__ void __launch_bounds__(THREADS, RESIDENTS)\n\
         {}(const __grid_constant__ Arguments a) {{ run(a); }}\n",
        launch.source(),
        entry_name(launch).to_string_lossy()
    );
    let suffix = if chip.has_warp_groups() { "a" } else { "" };
    let architecture = format!("--gpu-architecture=sm_{}{suffix}", chip.capability);
    (source, [architecture, "--std=c++17".into(), "--device-as-default-execution-space".into()])
}

fn compile((source, options): (String, [String; 3])) -> Result<Vec<u8>> {
    let (source, options) = (c_string(source), options.map(c_string));
    let options = options.each_ref().map(|option| option.as_ptr());
    // SAFETY: the strings outlive the calls, and each buffer has the size that NVRTC asked for.
    unsafe {
        let make = |made| {
            call!(NVRTC.nvrtcCreateProgram(made, source.as_ptr(), ptr::null(), 0, ptr::null(), ptr::null()))
        };
        let program = create(make, |mut program| call!(NVRTC.nvrtcDestroyProgram(&mut program)))?;
        if let Err(error) =
            call!(NVRTC.nvrtcCompileProgram(program.get(), options.len() as i32, options.as_ptr()))
        {
            let mut log = vec![0u8; output(|size| call!(NVRTC.nvrtcGetProgramLogSize(program.get(), size)))?];
            call!(NVRTC.nvrtcGetProgramLog(program.get(), log.as_mut_ptr().cast()))?;
            return Err(Error::Device(format!(
                "{error}: {}",
                String::from_utf8_lossy(&log).trim_end_matches('\0')
            )));
        }
        let mut code = vec![0u8; output(|size| call!(NVRTC.nvrtcGetCUBINSize(program.get(), size)))?];
        call!(NVRTC.nvrtcGetCUBIN(program.get(), code.as_mut_ptr().cast()))?;
        Ok(code)
    }
}

/// A kernel's code, compiled only if the cache lacks it.
pub(crate) fn cached(launch: &Launch, chip: &Chip) -> Result<Vec<u8>> {
    let root =
        env::var_os("INGOT_CACHE_DIR").map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("ingot")));
    let unit = unit(launch, chip);
    match root {
        Some(root) => through_cache(&root.join("kernels"), Key::of(&unit), || compile(unit)),
        None => compile(unit),
    }
}

/// A file has the code and then its checksum. One that is damaged or cannot be written costs only time.
fn through_cache(folder: &Path, key: Key, compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let path = folder.join(format!("{key}.cubin"));
    let checksum = |code: &[u8]| Key::of((key, code)).to_string().into_bytes();
    if let Ok(mut code) = fs::read(&path)
        && code.split_off(code.len().saturating_sub(checksum(&[]).len())) == checksum(&code)
    {
        return Ok(code);
    }
    let code = compile()?;
    _ = fs::create_dir_all(folder).and_then(|()| {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&[&code[..], &checksum(&code)].concat())?;
        Ok(file.persist(&path)?)
    });
    Ok(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_compiles_once_and_mends_damage() {
        let folder = tempfile::tempdir().unwrap();
        let fetch =
            |folder: &Path, code: &[u8]| through_cache(folder, Key::of(1), || Ok(code.to_vec())).unwrap();
        assert_eq!(fetch(folder.path(), b"first"), b"first");
        assert_eq!(fetch(folder.path(), b"second"), b"first");
        let file = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        let whole = fs::read(&file).unwrap();
        for damaged in [&b""[..], &whole[..whole.len() - 1], &[b"F", &whole[1..]].concat()] {
            fs::write(&file, damaged).unwrap();
            assert_eq!(fetch(folder.path(), b"again"), b"again");
        }
        assert_eq!(fetch(&file, b"no folder"), b"no folder");
    }
}
