//! A GPU without a GPU: the same kernels, compiled for the host, with the interpreter in place of the libraries.
//!
//! With `INGOT_CHECK_KERNELS` set, NVRTC compiles each of them too.

mod library;

use std::alloc::{self, Layout};
use std::ffi::{c_int, c_void};
use std::process::Command as Process;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, ptr};

use ingot_graph::{Error, Key, Result};
use ingot_program::Command;
use ingot_tensor::OutOfMemory;
use rustc_hash::FxHashMap;

use crate::constants::ALIGNMENT;
use crate::driver::compile;
use crate::kernels::{COMMON, Grid, Kernel, Launch};
use crate::runtime::{Address, Call, Prepared, Recording, Runtime, Space, lock};
use crate::{Chip, parallel};

const PRIMITIVES: &str = include_str!("primitives.h");
const THREADS: &str = include_str!("threads.cpp");

/// Kernels are compiled in batches of this many, so that threads can share a large program.
const BATCH: usize = 16;

type Entry = unsafe extern "C" fn(arguments: *const c_void, geometry: *const c_int) -> c_int;

pub(crate) struct Emulator {
    chip: Chip,
    /// The object code of `THREADS`, once it is compiled.
    threads: Mutex<Vec<u8>>,
    entries: Mutex<FxHashMap<Key, Entry>>,
}

enum Step {
    Kernel(Entry, Launch),
    Library(ingot_graph::Graph),
}

fn pointer(address: Address) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Device(format!(
        "the GPU emulator needs a C++ compiler like GCC 12 or later, as `c++` or in CXX: {cause}"
    ))
}

/// Compiles `source` in a new folder, to its file `output`. `objects` are linked in.
fn build(source: &str, objects: &[u8], mode: &str) -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir().map_err(failed)?;
    let mut compiler = Process::new(env::var_os("CXX").unwrap_or("c++".into()));
    compiler.current_dir(&folder).args([
        "-std=c++17",
        "-O1",
        "-march=native",
        "-fno-strict-aliasing",
        "-fPIC",
        "-w",
    ]);
    compiler.args([mode, "-o", "output", "source.cpp"]);
    fs::write(folder.path().join("source.cpp"), source).map_err(failed)?;
    if !objects.is_empty() {
        fs::write(folder.path().join("objects.o"), objects).map_err(failed)?;
        compiler.arg("objects.o");
    }
    let report = compiler.output().map_err(failed)?;
    if report.status.success() { Ok(folder) } else { Err(failed(String::from_utf8_lossy(&report.stderr))) }
}

impl Emulator {
    /// A Hopper chip in small, so that small tensors are cut up as large ones are on a real one.
    pub(crate) fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Emulator>> = LazyLock::new(|| {
            let (name, shared_bytes) = ("emulator".into(), 227 << 10);
            let chip = Chip { name, capability: 90, multiprocessors: 4, shared_bytes, memory_bytes: 0 };
            Arc::new(Emulator { chip, threads: Mutex::default(), entries: Mutex::default() })
        });
        SHARED.clone()
    }

    fn threads_object(&self) -> Result<Vec<u8>> {
        let mut object = lock(&self.threads);
        if object.is_empty() {
            *object = fs::read(build(THREADS, &[], "-c")?.path().join("output")).map_err(failed)?;
        }
        Ok(object.clone())
    }

    fn compile(&self, launches: &[&Launch]) -> Result<Vec<(Key, Entry)>> {
        let mut source = format!("{PRIMITIVES}{COMMON}");
        for launch in launches {
            if env::var_os("INGOT_CHECK_KERNELS").is_some() {
                compile::cached(launch, &self.chip)?;
            }
            source += &format!(
                "namespace kernel_{0} {{\n{1}\nextern \"C\" int entry_{0}(const void* arguments, const int* geometry) {{\n    \
                 return launch([](const void* a) {{ run(*static_cast<const Arguments*>(a)); }}, arguments, geometry);\n}}\n}}\n",
                launch.key(),
                launch.source()
            );
        }
        let folder = build(&source, &self.threads_object()?, "-shared")?;
        // SAFETY: the library was just built, with entries of this type. It is never unloaded.
        unsafe {
            let library =
                Box::leak(Box::new(libloading::Library::new(folder.path().join("output")).map_err(failed)?));
            let entry = |key: Key| Ok((key, *library.get::<Entry>(format!("entry_{key}")).map_err(failed)?));
            launches.iter().map(|launch| entry(launch.key())).collect()
        }
    }
}

impl Runtime for Emulator {
    fn chip(&self) -> &Chip {
        &self.chip
    }

    /// Fills the memory with NaN, so that reading what was never written shows.
    fn allocate(&self, _: Space, bytes: usize) -> Result<Address> {
        let layout = Layout::from_size_align(bytes, ALIGNMENT).map_err(|_| OutOfMemory { bytes })?;
        // SAFETY: the size is not 0, and only what was allocated is filled.
        unsafe {
            let start = ptr::NonNull::new(alloc::alloc(layout)).ok_or(OutOfMemory { bytes })?;
            start.write_bytes(0xff, bytes);
            Ok(start.as_ptr().expose_provenance() as Address)
        }
    }

    unsafe fn free(&self, _: Space, address: Address, bytes: usize) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(pointer(address), Layout::from_size_align_unchecked(bytes, ALIGNMENT)) }
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy(pointer(from), pointer(to), bytes) };
        Ok(())
    }

    fn await_queue(&self) -> Result<()> {
        Ok(())
    }

    fn await_all(&self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, commands: &[Command<Kernel>]) -> Result<Vec<Arc<Prepared>>> {
        let missing = Kernel::missing_launches(commands, |key| lock(&self.entries).contains_key(key));
        let compiled =
            parallel::map(&missing.chunks(BATCH).collect::<Vec<_>>(), |batch| self.compile(batch))?;
        lock(&self.entries).extend(compiled.into_iter().flatten());
        let prepare = |command: &Command<Kernel>| -> Result<Arc<Prepared>> {
            Ok(Arc::new(match &command.kernel {
                Kernel::Generated(launch) => Step::Kernel(lock(&self.entries)[&launch.key()], launch.clone()),
                Kernel::Library(call) => Step::Library(library::graph(call, command)?),
                Kernel::Host(_) => return Ok(Arc::new(())),
            }))
        };
        commands.iter().map(prepare).collect()
    }

    fn record(&self, calls: &[Call], _: bool) -> Result<Box<dyn Recording>> {
        Ok(Box::new(Calls(calls.to_vec(), Mutex::default())))
    }
}

/// Calls, and how long they last took.
struct Calls(Vec<Call>, Mutex<Duration>);

impl Recording for Calls {
    unsafe fn replay(&self) -> Result<()> {
        let start = Instant::now();
        for Call { prepared, addresses } in &self.0 {
            match prepared.downcast_ref() {
                // SAFETY: the caller's promise.
                Some(Step::Kernel(entry, launch)) => unsafe { run_kernel(*entry, launch, addresses) },
                // SAFETY: as above.
                Some(Step::Library(graph)) => unsafe { library::run(graph, addresses) },
                None => Err(Error::Internal("the emulator did not prepare this command".into())),
            }?;
        }
        *lock(&self.1) = start.elapsed();
        Ok(())
    }

    fn elapsed(&self) -> Result<Duration> {
        Ok(*lock(&self.1))
    }
}

unsafe fn run_kernel(entry: Entry, launch: &Launch, addresses: &[Address]) -> Result<()> {
    let Grid { clusters, blocks, threads, shared_bytes, .. } = launch.grid;
    let geometry = [clusters, blocks, threads, shared_bytes].map(|count| count as c_int);
    // SAFETY: these are the kernel's arguments, and the addresses are valid.
    match unsafe { entry(launch.arguments(addresses).as_ptr().cast(), geometry.as_ptr()) } {
        0 => Ok(()),
        1 => Err(Error::Internal(format!("the threads of a {} kernel wait for ever", launch.name))),
        _ => Err(Error::Internal(format!("a {} kernel writes past its shared memory", launch.name))),
    }
}
