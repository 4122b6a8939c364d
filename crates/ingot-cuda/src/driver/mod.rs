//! A real GPU, through NVIDIA's driver.

mod blas;
pub(crate) mod compile;
mod dnn;
mod graph;
mod libraries;

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use ingot_graph::{Error, Key, Result};
use ingot_program::Command;
pub use libraries::search_packages_in;
use rustc_hash::FxHashMap;

use crate::kernels::{Kernel, Launch};
use crate::runtime::{Address, Call, Prepared, Recording, Runtime, Space, lock};
use crate::{Chip, parallel};

/// The stream that the driver keeps for each thread.
const OWN_STREAM: sys::CUstream = std::ptr::without_provenance_mut(2);

/// Kernels copy asynchronously, and multiply 16 deep.
const LEAST_CAPABILITY: u32 = 80;

/// The version of CUDA whose libraries are loaded, as the driver writes it.
const CUDA_VERSION: i32 = 13_000;

/// The GPUs that are open, by number. They stay so, with the kernels that they have loaded.
static OPENED: Mutex<Vec<(usize, Arc<Driver>)>> = Mutex::new(Vec::new());

pub(crate) struct Driver {
    chip: Chip,
    context: Context,
    functions: Mutex<FxHashMap<Key, Handle<sys::CUfunction>>>,
    recorder: Mutex<graph::Recorder>,
}

/// A pointer to an object of NVIDIA's, which any thread may use.
#[derive(Clone, Copy)]
struct Handle<T>(T);

// SAFETY: the driver and the libraries guard their objects, and those that they do not are behind a lock here.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// A handle that is destroyed when it is dropped.
struct Owned<T: Copy>(Handle<T>, unsafe fn(T) -> Result<()>);

impl<T: Copy> Owned<T> {
    fn get(&self) -> T {
        self.0.0
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it was made with the function that destroys it. After a failure there is nothing left to do.
        _ = unsafe { self.1(self.get()) };
    }
}

/// What a function of NVIDIA's returns.
trait Status: Sized {
    fn check(self) -> Result<()>;
}

impl Status for Result<()> {
    fn check(self) -> Result<()> {
        self
    }
}

impl Status for CUresult {
    fn check(self) -> Result<()> {
        self.result().map_err(|error| {
            let text = error.error_string().unwrap_or_default().to_string_lossy();
            match self {
                Self::CUDA_ERROR_OUT_OF_MEMORY => Error::Memory("the GPU's memory is used up".into()),
                _ => Error::Device(format!("the GPU's driver failed: {text} ({self:?})")),
            }
        })
    }
}

/// The value that `call` writes through its pointer.
///
/// # Safety
/// It does write one if it succeeds.
unsafe fn output<T, S: Status>(call: impl FnOnce(*mut T) -> S) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr()).check()?;
    // SAFETY: the call succeeded.
    Ok(unsafe { value.assume_init() })
}

/// A new object, and how to destroy it.
///
/// # Safety
/// The two functions belong together.
unsafe fn create<T: Copy, S: Status>(
    make: impl FnOnce(*mut T) -> S,
    destroy: unsafe fn(T) -> Result<()>,
) -> Result<Owned<T>> {
    // SAFETY: `make` gives a handle if it succeeds.
    Ok(Owned(Handle(unsafe { output(make) }?), destroy))
}

fn pointer(address: Address) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

/// A GPU's primary context, which other libraries in the process share.
#[derive(Clone, Copy)]
struct Context(Handle<sys::CUcontext>);

impl Context {
    /// Makes it current during `work` only, so that other libraries keep their own current device.
    fn with<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for the life of the process.
        match unsafe { sys::cuCtxPushCurrent_v2(self.0.0) } {
            CUresult::CUDA_ERROR_NOT_INITIALIZED => return Err(forked()),
            status => status.check()?,
        }
        let result = work();
        // SAFETY: this undoes the push.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        result
    }
}

fn forked() -> Error {
    Error::Device(
        "a forked process cannot use the GPU once its parent has; start it with \"spawn\" instead".into(),
    )
}

impl Driver {
    pub(crate) fn count() -> Result<usize> {
        libraries::DRIVER.load()?;
        // SAFETY: the driver is loaded, and each call gets room for its result.
        unsafe {
            let version = output(|version| sys::cuDriverGetVersion(version))?;
            if version < CUDA_VERSION {
                return Err(Error::Device(format!(
                    "NVIDIA's driver supports CUDA {}.{}, and Ingot needs 13.0; install driver 580 or later",
                    version / 1000,
                    version % 1000 / 10
                )));
            }
            match sys::cuInit(0) {
                CUresult::CUDA_ERROR_NO_DEVICE => return Ok(0),
                CUresult::CUDA_ERROR_NOT_INITIALIZED => return Err(forked()),
                status => status.check()?,
            }
            Ok(output(|count| sys::cuDeviceGetCount(count))? as usize)
        }
    }

    fn device(ordinal: usize) -> Result<sys::CUdevice> {
        match Self::count()? {
            0 => Err(Error::Device("NVIDIA's driver finds no GPU; check CUDA_VISIBLE_DEVICES".into())),
            count if ordinal >= count => {
                Err(Error::Device(format!("there is no cuda:{ordinal}; the last GPU is cuda:{}", count - 1)))
            }
            // SAFETY: the driver is initialised.
            _ => unsafe { output(|device| sys::cuDeviceGet(device, ordinal as i32)) },
        }
    }

    pub(crate) fn describe(ordinal: usize) -> Result<Chip> {
        let device = Self::device(ordinal)?;
        // SAFETY: the device exists, and each call gets room for its result.
        let attribute = |which| unsafe { output(|value| sys::cuDeviceGetAttribute(value, which, device)) };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Chip {
            name: cudarc::driver::result::device::get_name(device)
                .or_else(|error| error.0.check().map(|()| String::new()))?,
            capability: (10 * major + minor) as u32,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                as usize,
            // SAFETY: as above.
            memory_bytes: unsafe { output(|bytes| sys::cuDeviceTotalMem_v2(bytes, device)) }?,
        })
    }

    pub(crate) fn open(ordinal: usize) -> Result<Arc<Self>> {
        let mut opened = lock(&OPENED);
        if let Some((_, driver)) = opened.iter().find(|(known, _)| *known == ordinal) {
            return Ok(driver.clone());
        }
        let (device, chip) = (Self::device(ordinal)?, Self::describe(ordinal)?);
        if chip.capability < LEAST_CAPABILITY {
            let (name, major, minor) = (&chip.name, chip.capability / 10, chip.capability % 10);
            return Err(Error::Device(format!(
                "cuda:{ordinal}, {name}, has compute capability {major}.{minor}; Ingot needs 8.0 (Ampere) or later"
            )));
        }
        // SAFETY: the device exists.
        let context =
            Context(Handle(unsafe { output(|context| sys::cuDevicePrimaryCtxRetain(context, device)) }?));
        let recorder = Mutex::new(context.with(graph::Recorder::new)?);
        let driver = Arc::new(Self { chip, context, functions: Mutex::default(), recorder });
        opened.push((ordinal, driver.clone()));
        Ok(driver)
    }

    fn load(&self, launch: &Launch) -> Result<Handle<sys::CUfunction>> {
        use sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as SHARED_BYTES;
        let (code, name) = (compile::cached(launch, &self.chip)?, compile::entry_name(launch));
        // SAFETY: the code is NVRTC's, whole, and has a kernel of this name.
        self.context.with(|| unsafe {
            let module = output(|module| sys::cuModuleLoadData(module, code.as_ptr().cast()))?;
            let function = output(|function| sys::cuModuleGetFunction(function, module, name.as_ptr()))?;
            sys::cuFuncSetAttribute(function, SHARED_BYTES, self.chip.shared_bytes as i32).check()?;
            Ok(Handle(function))
        })
    }

    fn too_little_memory(&self, space: Space, bytes: usize) -> Error {
        let size = |bytes: usize| ByteSize(bytes as u64);
        let (mut free, mut total) = (0, 0);
        // SAFETY: the context is current. If this fails, the message says that nothing is free.
        unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) };
        Error::Memory(match space {
            Space::Pinned => format!("{} of the host's memory cannot be pinned", size(bytes)),
            Space::Device => format!(
                "{} more of the GPU's memory is needed, and {} of its {} is free; use a smaller batch or precision 16",
                size(bytes),
                size(free),
                size(self.chip.memory_bytes)
            ),
        })
    }
}

impl Runtime for Driver {
    fn chip(&self) -> &Chip {
        &self.chip
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Address> {
        const REACHABLE: u32 = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        self.context.with(|| {
            // SAFETY: each call gets room for an address.
            let address = unsafe {
                match space {
                    Space::Device => output(|address| sys::cuMemAlloc_v2(address, bytes)),
                    Space::Pinned => output(|start| sys::cuMemHostAlloc(start, bytes, REACHABLE))
                        .map(|start| start.expose_provenance() as Address),
                }
            };
            address.map_err(|error| {
                if let Error::Memory(_) = error { self.too_little_memory(space, bytes) } else { error }
            })
        })
    }

    unsafe fn free(&self, space: Space, address: Address, _: usize) {
        // SAFETY: the caller's promise. This fails only in a forked child or after a fault, with nothing to free.
        _ = self.context.with(|| unsafe {
            match space {
                Space::Device => sys::cuMemFree_v2(address).check(),
                Space::Pinned => sys::cuMemFreeHost(pointer(address)).check(),
            }
        });
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        self.context.with(|| unsafe { sys::cuMemcpyAsync(to, from, bytes, OWN_STREAM) }.check())
    }

    fn await_queue(&self) -> Result<()> {
        // SAFETY: every thread has this stream.
        self.context.with(|| unsafe { sys::cuStreamSynchronize(OWN_STREAM) }.check())
    }

    fn await_all(&self) -> Result<()> {
        // Waiting for the whole context would break a recording that is under way.
        let _idle = lock(&self.recorder);
        // SAFETY: the context is current.
        self.context.with(|| unsafe { sys::cuCtxSynchronize() }.check())
    }

    fn prepare(&self, commands: &[Command<Kernel>]) -> Result<Vec<Arc<Prepared>>> {
        let missing = Kernel::missing_launches(commands, |key| lock(&self.functions).contains_key(key));
        let loaded = parallel::map(&missing, |launch| Ok((launch.key(), self.load(launch)?)))?;
        lock(&self.functions).extend(loaded);
        let prepare = |command: &Command<Kernel>| -> Result<Arc<Prepared>> {
            Ok(Arc::new(match &command.kernel {
                Kernel::Generated(launch) => {
                    graph::Step::Kernel(lock(&self.functions)[&launch.key()], launch.clone())
                }
                Kernel::Library(call) => self.context.with(|| lock(&self.recorder).plan(call, command))?,
                Kernel::Host(_) => return Ok(Arc::new(())),
            }))
        };
        commands.iter().map(prepare).collect()
    }

    fn workspace_bytes(&self, prepared: &Prepared) -> usize {
        match prepared.downcast_ref() {
            Some(graph::Step::Product(product)) => product.workspace_bytes,
            Some(graph::Step::Convolution(convolution)) => convolution.workspace_bytes,
            _ => 0,
        }
    }

    fn record(&self, calls: &[Call], timed: bool) -> Result<Box<dyn Recording>> {
        let graph =
            self.context.with(|| lock(&self.recorder).record(calls, timed, &self.chip, self.context))?;
        Ok(Box::new(graph))
    }
}
