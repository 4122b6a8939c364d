use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ingot_graph::{Carry, Error, Key, Result, Segment, SourceModel, Stage, StageInput, ValueInfo};
use ingot_program::{Device, Executable, Observer, RunError, Storage};
use ingot_tensor::{Tensor, TensorType, TensorView};
use smallvec::SmallVec;

use crate::cache::Cache;
use crate::reference::Reference;
use crate::{DeviceKind, Model, Options, feeds};

/// A list of inputs or outputs, which for most models needs no allocation.
pub(crate) type Few<T> = SmallVec<[T; 16]>;

/// Bytes of compiled segments that a session keeps, beyond room for its weights.
const CACHE_BYTES: usize = 64 << 20;

/// A model that is ready to run on one device.
///
/// The first run with a set of input shapes compiles for them; later ones allocate only their outputs.
/// Any number of threads may run one session at once.
pub struct Session {
    model: Model,
    device: Box<dyn Device>,
    rewrites: Option<ingot_optimize::Options>,
    entry: Arc<dyn Stage>,
    segments: Mutex<Cache<Compiled>>,
    /// Held while compiling, so that threads which meet a new shape together compile it once.
    compiling: Mutex<()>,
    workspaces: Mutex<Vec<Workspace>>,
}

/// A segment that is ready to run.
struct Compiled {
    executable: Box<dyn Executable>,
    output_types: Vec<TensorType>,
    /// The next stage and its inputs. Without one, the executable's outputs are the model's.
    next: Option<(Arc<dyn Stage>, Vec<Carry>)>,
}

/// The memory that one run borrows.
#[derive(Default)]
struct Workspace {
    arena: Storage,
    /// The values that pass between segments.
    carried: Vec<Tensor>,
}

/// Where a stage's input is.
#[derive(Clone, Copy)]
enum Slot {
    Caller(usize),
    Carried(usize),
}

/// What a run will cost, as far as the types of its inputs tell.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Plan {
    /// Whether this covers the whole model. It stops where a shape or a branch depends on data.
    pub complete: bool,
    /// The types of the model's outputs, if the plan is complete.
    pub outputs: Vec<TensorType>,
    /// The number of commands that run.
    pub commands: usize,
    /// The multiply-adds of matrix products, convolutions and attention.
    pub multiply_adds: u64,
    /// The working memory of one run, without its inputs and outputs.
    pub arena_bytes: usize,
    /// The weights, in the form that the device keeps them in.
    pub constant_bytes: usize,
    /// The core graph after rewriting, as text. Its form may change in any release.
    pub graph: String,
}

impl Session {
    /// Reads a model and prepares it with the default options.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(&Model::open(path)?, &Options::default())
    }

    /// Prepares a model. If its input shapes are fixed, it is compiled now.
    pub fn new(model: &Model, options: &Options) -> Result<Self> {
        let rewrites = ingot_optimize::Options { disabled: options.disabled_rewrites.clone() };
        rewrites.check()?;
        let cpu = ingot_cpu::Cpu::new(options.threads, options.instruction_set)?;
        let (device, optimize): (Box<dyn Device>, _) = match options.device {
            DeviceKind::Cpu => (Box::new(cpu), options.optimize),
            DeviceKind::Reference => (Box::new(Reference), false),
        };
        model.source.check_supported()?;
        let session = Self {
            model: model.clone(),
            device,
            rewrites: optimize.then_some(rewrites),
            entry: model.source.entry(),
            segments: Mutex::new(Cache::new(CACHE_BYTES + 2 * model.summary().weight_bytes as usize)),
            compiling: Mutex::default(),
            workspaces: Mutex::default(),
        };
        if let Some(types) = model.inputs().iter().map(ValueInfo::static_type).collect::<Option<Vec<_>>>()
            && session.entry.deciding_inputs().is_empty()
        {
            session.segment(&*session.entry, &typed(&types))?;
        }
        Ok(session)
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The values that a run must be given.
    pub fn inputs(&self) -> &[ValueInfo] {
        self.model.inputs()
    }

    /// The values that a run returns.
    pub fn outputs(&self) -> &[ValueInfo] {
        self.model.outputs()
    }

    /// Runs the model on inputs in the order of [`Self::inputs`], and returns all of its outputs.
    pub fn run(&self, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
        self.run_with(inputs, None)
    }

    /// Like [`Self::run`], with inputs by name in any order.
    pub fn run_named(&self, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Tensor>> {
        self.run(&feeds::order(self.inputs(), inputs)?)
    }

    /// Like [`Self::run`], showing each command to `observer`. The reference device has no commands to show.
    pub fn run_observed(
        &self,
        inputs: &[TensorView<'_>],
        observer: &mut dyn Observer,
    ) -> Result<Vec<Tensor>> {
        self.run_with(inputs, Some(observer))
    }

    /// Compiles for inputs of these types without running, and says what a run will cost.
    pub fn plan(&self, inputs: &[TensorType]) -> Result<Plan> {
        feeds::check(self.inputs(), inputs.iter().map(|ty| (ty.dtype, &*ty.shape)))?;
        if !self.entry.deciding_inputs().is_empty() {
            return Ok(Plan::default());
        }
        let inputs = typed(inputs);
        let compiled = self.segment(&*self.entry, &inputs)?;
        let (footprint, complete) = (compiled.executable.footprint(), compiled.next.is_none());
        let graph = self.lower(&*self.entry, &inputs)?.graph;
        Ok(Plan {
            complete,
            outputs: if complete { compiled.output_types.clone() } else { Vec::new() },
            commands: footprint.commands,
            multiply_adds: graph
                .nodes()
                .map(|(value, _)| graph.multiply_adds(value))
                .fold(0, u64::saturating_add),
            arena_bytes: footprint.arena_bytes,
            constant_bytes: footprint.constant_bytes,
            graph: graph.to_string(),
        })
    }

    fn run_with(
        &self,
        inputs: &[TensorView<'_>],
        observer: Option<&mut dyn Observer>,
    ) -> Result<Vec<Tensor>> {
        feeds::check(self.inputs(), inputs.iter().map(|input| (input.dtype(), input.shape())))?;
        let mut workspace = lock(&self.workspaces).pop().unwrap_or_default();
        let outputs = self.run_segments(inputs, &mut workspace, observer);
        lock(&self.workspaces).push(workspace);
        outputs.map_err(|RunError { error, origin }| match origin.sources().last() {
            Some(&source) => error.within(self.model.node(source)),
            None => error,
        })
    }

    fn run_segments(
        &self,
        inputs: &[TensorView<'_>],
        Workspace { arena, carried }: &mut Workspace,
        mut observer: Option<&mut dyn Observer>,
    ) -> Result<Vec<Tensor>, RunError> {
        let mut stage = self.entry.clone();
        let mut slots: Few<_> = (0..inputs.len()).map(Slot::Caller).collect();
        let mut filled = 0;
        loop {
            let compiled = self.segment(&*stage, &known(&*stage, &resolve(&slots, inputs, carried)))?;
            let arena_bytes = compiled.executable.footprint().arena_bytes;
            if arena.len() < arena_bytes {
                *arena = Storage::new(arena_bytes).map_err(Error::from)?;
            }
            let observer = observer.as_mut().map(|observer| &mut **observer as &mut dyn Observer);
            let Some((next, results)) = &compiled.next else {
                let mut outputs = Vec::with_capacity(compiled.output_types.len());
                prepare(&mut outputs, 0, &compiled.output_types)?;
                compiled.executable.run(&resolve(&slots, inputs, carried), &mut outputs, arena, observer)?;
                return Ok(outputs);
            };
            prepare(carried, filled, &compiled.output_types)?;
            let (earlier, outputs) = carried[..filled + compiled.output_types.len()].split_at_mut(filled);
            compiled.executable.run(&resolve(&slots, inputs, earlier), outputs, arena, observer)?;
            let slot = |carry: &Carry| match *carry {
                Carry::Input(index) => slots[index],
                Carry::Output(index) => Slot::Carried(filled + index),
            };
            slots = results.iter().map(slot).collect();
            filled += outputs.len();
            stage = next.clone();
        }
    }

    /// The segment that starts at `stage` for these inputs, compiled if it is new.
    fn segment(&self, stage: &dyn Stage, inputs: &[StageInput<'_>]) -> Result<Arc<Compiled>> {
        let facts: Few<_> =
            inputs.iter().map(|input| (&input.ty, input.value.map(TensorView::bytes))).collect();
        let key = Key::of((stage.key(), &facts[..]));
        let cached = || lock(&self.segments).get(key);
        if let Some(compiled) = cached() {
            return Ok(compiled);
        }
        let _compiling = lock(&self.compiling);
        if let Some(compiled) = cached() {
            return Ok(compiled);
        }
        let Segment { graph, results, next } = self.lower(stage, inputs)?;
        let compiled = Arc::new(Compiled {
            executable: self.device.compile(&graph, &self.model.memo)?,
            output_types: graph.outputs().iter().map(|&output| graph.ty(output).clone()).collect(),
            next: next.map(|next| (next, results)),
        });
        let bytes = size_of::<Compiled>() + compiled.executable.footprint().added_bytes;
        lock(&self.segments).insert(key, compiled.clone(), bytes);
        Ok(compiled)
    }

    fn lower(&self, stage: &dyn Stage, inputs: &[StageInput<'_>]) -> Result<Segment> {
        let Segment { mut graph, results, next } = stage.lower(inputs)?;
        if next.is_none() {
            // The caller owns every output, so even an input that is handed on needs a copy.
            let value = |carry: &Carry| match *carry {
                Carry::Input(index) => graph.inputs()[index],
                Carry::Output(index) => graph.outputs()[index],
            };
            graph.set_outputs(results.iter().map(value).collect::<Vec<_>>());
        }
        let graph = match &self.rewrites {
            Some(rewrites) => ingot_optimize::optimize(graph, rewrites)?,
            None => graph.without_dead_nodes(),
        };
        Ok(Segment { graph, results, next })
    }
}

fn typed(types: &[TensorType]) -> Vec<StageInput<'static>> {
    types.iter().map(|ty| StageInput { ty: ty.clone(), value: None }).collect()
}

/// What lowering may know of a stage's inputs.
fn known<'a>(stage: &dyn Stage, values: &[TensorView<'a>]) -> Few<StageInput<'a>> {
    let mut inputs: Few<_> = values.iter().map(|value| StageInput { ty: value.ty(), value: None }).collect();
    for &index in stage.deciding_inputs() {
        inputs[index].value = Some(values[index]);
    }
    inputs
}

fn resolve<'a>(slots: &[Slot], inputs: &[TensorView<'a>], carried: &'a [Tensor]) -> Few<TensorView<'a>> {
    let view = |slot: &Slot| match *slot {
        Slot::Caller(index) => inputs[index],
        Slot::Carried(index) => carried[index].view(),
    };
    slots.iter().map(view).collect()
}

/// Gives the tensors from `start` on these types, reusing those that are there.
fn prepare(tensors: &mut Vec<Tensor>, start: usize, types: &[TensorType]) -> Result<()> {
    for (index, ty) in (start..).zip(types) {
        match tensors.get_mut(index) {
            Some(tensor) => tensor.reuse(ty)?,
            None => tensors.push(Tensor::zeros(ty.clone())?),
        }
    }
    Ok(())
}

/// Nothing that these locks guard is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
