//! Records commands as a CUDA graph.

use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys::{self, CUlaunchAttributeID as AttributeId};
use ingot_graph::{Error, Result};
use ingot_program::Command;

use super::{Context, Handle, OWN_STREAM, Owned, Status, blas, create, dnn, output};
use crate::Chip;
use crate::kernels::{Grid, Kernel, Launch, LibraryCall};
use crate::runtime::{Address, Call, Recording};

/// A command that is ready to be launched.
pub(super) enum Step {
    Kernel(Handle<sys::CUfunction>, Launch),
    Product(blas::Product),
    Convolution(dnn::Convolution),
}

/// A stream that only ever records, and the libraries that have been needed so far.
///
/// It does not block on the default stream, so recording disturbs no other library's thread.
pub(super) struct Recorder {
    stream: Owned<sys::CUstream>,
    blas: Option<blas::Blas>,
    dnn: Option<dnn::Dnn>,
}

/// What `slot` holds, or else what `open` gives.
fn opened<T>(slot: &mut Option<T>, open: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot {
        Some(library) => Ok(library),
        None => Ok(slot.insert(open()?)),
    }
}

impl Recorder {
    pub(super) fn new() -> Result<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: these make and destroy a stream.
        let stream = unsafe {
            create(
                |stream| sys::cuStreamCreate(stream, flags),
                |object| sys::cuStreamDestroy_v2(object).check(),
            )
        }?;
        Ok(Self { stream, blas: None, dnn: None })
    }

    fn blas(&mut self) -> Result<&blas::Blas> {
        opened(&mut self.blas, blas::Blas::new)
    }

    fn dnn(&mut self) -> Result<&dnn::Dnn> {
        opened(&mut self.dnn, || dnn::Dnn::new(self.stream.get()))
    }

    pub(super) fn plan(&mut self, call: &LibraryCall, command: &Command<Kernel>) -> Result<Step> {
        Ok(match &call.window {
            None => Step::Product(self.blas()?.plan(call, command)?),
            Some(window) => Step::Convolution(self.dnn()?.plan(window, call, command)?),
        })
    }

    pub(super) fn record(
        &mut self,
        calls: &[Call],
        timed: bool,
        chip: &Chip,
        context: Context,
    ) -> Result<Graph> {
        let stream = self.stream.get();
        // SAFETY: each object is made with its destructor. Nothing runs here, so no address is followed.
        unsafe {
            let events = (0..2 * usize::from(timed)).map(|_| {
                create(|event| sys::cuEventCreate(event, 0), |object| sys::cuEventDestroy_v2(object).check())
            });
            let events: Vec<_> = events.collect::<Result<_>>()?;
            let mark = |index: usize| {
                let external = sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32;
                events.get(index).map_or(Ok(()), |event| {
                    sys::cuEventRecordWithFlags(event.get(), stream, external).check()
                })
            };
            sys::cuStreamBeginCapture_v2(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)
                .check()?;
            let launched = mark(0).and_then(|()| {
                calls.iter().enumerate().try_for_each(|(index, call)| self.launch(call, chip, index > 0))?;
                mark(1)
            });
            let graph = create(
                |graph| sys::cuStreamEndCapture(stream, graph),
                |object| sys::cuGraphDestroy(object).check(),
            );
            let graph = launched.and(graph)?;
            let instantiate = |ready| sys::cuGraphInstantiateWithFlags(ready, graph.get(), 0);
            Ok(Graph {
                ready: create(instantiate, |object| sys::cuGraphExecDestroy(object).check())?,
                events,
                context,
            })
        }
    }

    /// With `early`, a generated kernel may start before the command ahead of it ends.
    unsafe fn launch(&mut self, call: &Call, chip: &Chip, early: bool) -> Result<()> {
        let (stream, addresses) = (self.stream.get(), &call.addresses[..]);
        // SAFETY: the addresses are those of the step's command.
        unsafe {
            match call.prepared.downcast_ref() {
                Some(Step::Kernel(function, launch)) => {
                    launch_kernel(function.0, launch, addresses, stream, chip, early)
                }
                Some(Step::Product(product)) => self.blas()?.launch(product, addresses, stream),
                Some(Step::Convolution(convolution)) => self.dnn()?.launch(convolution, addresses),
                None => Err(Error::Internal("the driver did not prepare this command".into())),
            }
        }
    }
}

unsafe fn launch_kernel(
    function: sys::CUfunction,
    launch: &Launch,
    addresses: &[Address],
    stream: sys::CUstream,
    chip: &Chip,
    early: bool,
) -> Result<()> {
    let Grid { clusters, blocks, threads, shared_bytes, .. } = launch.grid;
    let attribute = |id, words: [u32; 3]| {
        let mut pad = [0; 64];
        bytemuck::cast_slice_mut(&mut pad[..12]).copy_from_slice(bytemuck::bytes_of(&words));
        sys::CUlaunchAttribute { id, pad: [0; 4], value: sys::CUlaunchAttributeValue { pad } }
    };
    let mut attributes = Vec::new();
    if blocks > 1 {
        attributes.push(attribute(AttributeId::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [1, blocks as u32, 1]));
    }
    if early && chip.has_clusters() {
        attributes
            .push(attribute(AttributeId::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0]));
    }
    // A multiprocessor must drain to divide its cache anew, which would keep the next small kernel from starting early.
    if chip.has_clusters() && clusters * blocks <= 5 * chip.multiprocessors {
        attributes
            .push(attribute(AttributeId::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, [100, 0, 0]));
    }
    let config = sys::CUlaunchConfig {
        gridDimX: clusters as u32,
        gridDimY: blocks as u32,
        gridDimZ: 1,
        blockDimX: threads as u32,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: shared_bytes as u32,
        hStream: stream,
        attrs: attributes.as_mut_ptr(),
        numAttrs: attributes.len() as u32,
    };
    let mut arguments = launch.arguments(addresses);
    // SAFETY: the kernel's one parameter is these arguments, which the driver copies.
    unsafe { sys::cuLaunchKernelEx(&config, function, &mut arguments.as_mut_ptr().cast(), null_mut()) }
        .check()
}

pub(super) struct Graph {
    ready: Owned<sys::CUgraphExec>,
    /// One before the commands and one after them, if it is timed.
    events: Vec<Owned<sys::CUevent>>,
    context: Context,
}

impl Recording for Graph {
    unsafe fn replay(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        self.context.with(|| unsafe { sys::cuGraphLaunch(self.ready.get(), OWN_STREAM) }.check())
    }

    fn elapsed(&self) -> Result<Duration> {
        let [start, end] = &self.events[..] else { return Ok(Duration::ZERO) };
        // SAFETY: both events are alive.
        let time = || unsafe { output(|time| sys::cuEventElapsedTime_v2(time, start.get(), end.get())) };
        Ok(Duration::from_secs_f32(self.context.with(time)?.max(0.0) / 1000.0))
    }
}
