//! Finds, loads and calls NVIDIA's libraries.
//!
//! `cudarc` gives their types and signatures, and calls the driver. Its own loader is not used for the others: it
//! prefers a system's `libcudnn.so` to the copy that PyTorch has loaded, and the two then refuse each other.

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
    /// The files beside it that it opens by their bare names. Unless they are loaded, it finds none or another version.
    companions: &'static [&'static str],
    loaded: OnceLock<Vec<libloading::Library>>,
}

pub(super) static DRIVER: Library = Library::new("libcuda.so.1", None, &[]);
pub(super) static NVRTC: Library =
    Library::new("libnvrtc.so.13", Some(("nvidia-cuda-nvrtc==13.*", "cu13")), &["libnvrtc-builtins.so.13.*"]);
pub(super) static CUBLAS_LT: Library =
    Library::new("libcublasLt.so.13", Some(("nvidia-cublas==13.*", "cu13")), &[]);
pub(super) static CUDNN: Library = Library::new(
    "libcudnn.so.9",
    Some(("nvidia-cudnn-cu13", "cudnn")),
    &["libcudnn_graph.so.9", "libcudnn_ops.so.9", "libcudnn_[ceh]*.so.9"],
);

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
        companions: &'static [&'static str],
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

    /// The library's function of this name, whose parameters and result are those of `_declared`.
    pub(super) fn function<F: Declared>(&self, name: &str, _declared: F) -> Result<F::Foreign> {
        // SAFETY: the declaration is made from the library's header, and the library is never unloaded.
        let symbol = unsafe { self.load()?.get(name) };
        Ok(*symbol.map_err(|_| Error::Device(format!("{} lacks {name}; install a newer one", self.file)))?)
    }

    pub(super) fn load(&self) -> Result<&libloading::Library> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(&loaded[0]);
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
        let folder = path.parent().filter(|folder| folder.is_absolute());
        let companions = folder
            .into_iter()
            .flat_map(|folder| self.companions.iter().flat_map(|name| matches(folder, name)));
        Ok(&self
            .loaded
            .get_or_init(|| [library].into_iter().chain(companions.filter_map(|path| open(&path))).collect())
            [0])
    }
}

/// The type of one of `cudarc`'s declarations.
pub(super) trait Declared {
    /// That of the C function.
    type Foreign: Copy;
}

macro_rules! declare {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<Z, $first, $($rest),*> Declared for unsafe fn($first, $($rest),*) -> Z {
            type Foreign = unsafe extern "C" fn($first, $($rest),*) -> Z;
        }
        declare!($($rest)*);
    };
}
declare!(A B C D E F G H I J K L M N O P Q R);

/// `call!(LIBRARY.function(arguments))` calls what `sys::function` declares, and checks its status. It is unsafe.
macro_rules! call {
    (@any $argument:expr) => { _ };
    ($library:ident . $name:ident ($($argument:expr),* $(,)?)) => {{
        let declared: unsafe fn($(call!(@any $argument)),*) -> _ = sys::$name;
        let function = $crate::driver::libraries::$library.function(stringify!($name), declared);
        function.and_then(|function| function($($argument),*).check())
    }};
}
pub(super) use call;
