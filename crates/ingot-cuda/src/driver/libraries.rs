//! Finds and loads NVIDIA's libraries. `cudarc` then finds them by name, where alone it would panic.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use ingot_graph::{Error, Result};

use crate::runtime::lock;

static PACKAGE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Has NVIDIA's wheels looked for in these folders of Python packages, before any other place.
pub fn search_packages_in(folders: Vec<PathBuf>) {
    *lock(&PACKAGE_FOLDERS) = folders;
}

pub(super) struct Library {
    file: &'static str,
    /// The wheel that has it, and its folder there. The driver has none.
    wheel: Option<(&'static str, &'static str)>,
    /// The files beside it that it opens by their bare names, and so finds only once they are loaded.
    companions: Option<&'static str>,
    loaded: OnceLock<Vec<libloading::Library>>,
}

pub(super) static DRIVER: Library = Library::new("libcuda.so.1", None, None);
pub(super) static NVRTC: Library = Library::new(
    "libnvrtc.so.13",
    Some(("nvidia-cuda-nvrtc==13.*", "cu13")),
    Some("libnvrtc-builtins.so.13.*"),
);
pub(super) static CUBLAS_LT: Library =
    Library::new("libcublasLt.so.13", Some(("nvidia-cublas==13.*", "cu13")), None);
pub(super) static CUDNN: Library = Library::new("libcudnn.so.9", Some(("nvidia-cudnn-cu13", "cudnn")), None);

fn matches(folder: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten()
}

fn open(path: &Path) -> Option<libloading::Library> {
    // SAFETY: NVIDIA's libraries may be loaded at any time.
    unsafe { libloading::Library::new(path) }.ok()
}

impl Library {
    const fn new(
        file: &'static str,
        wheel: Option<(&'static str, &'static str)>,
        companions: Option<&'static str>,
    ) -> Self {
        Self { file, wheel, companions, loaded: OnceLock::new() }
    }

    /// Wheels come first, so that PyTorch in the same process meets the versions that it was installed with.
    fn candidates(&self) -> Vec<PathBuf> {
        let Some((_, folder)) = self.wheel else { return vec![self.file.into()] };
        let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
        let active = environments.flat_map(|root| matches(root.as_ref(), "lib/python3*/site-packages"));
        let packages =
            lock(&PACKAGE_FOLDERS).clone().into_iter().chain(active).filter(|path| path.is_absolute());
        let wheels =
            packages.map(|packages| packages.join("nvidia").join(folder).join("lib").join(self.file));
        let toolkit = env::var_os("CUDA_HOME").unwrap_or("/usr/local/cuda".into());
        wheels.chain([self.file.into(), Path::new(&toolkit).join("lib64").join(self.file)]).collect()
    }

    pub(super) fn load(&self) -> Result<()> {
        if self.loaded.get().is_some() {
            return Ok(());
        }
        let found = self.candidates().into_iter().find_map(|path| Some((open(&path)?, path)));
        let file = self.file;
        let (library, path) = found.ok_or_else(|| {
            Error::Device(match self.wheel {
                None => format!("there is no NVIDIA driver ({file} was not found); install one, or use the CPU"),
                Some((wheel, _)) => {
                    format!("{file} was not found; run `pip install '{wheel}'`, or add its folder to LD_LIBRARY_PATH")
                }
            })
        })?;
        let beside = path.parent().filter(|folder| folder.is_absolute()).zip(self.companions);
        let companions = beside.into_iter().flat_map(|(folder, pattern)| matches(folder, pattern));
        self.loaded.get_or_init(|| companions.filter_map(|path| open(&path)).chain([library]).collect());
        Ok(())
    }
}
