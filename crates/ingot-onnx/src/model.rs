use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ingot_graph::{Result, SourceId, SourceModel, SourceNode, Stage, ValueInfo};

use crate::Summary;
use crate::plan::Plan;
use crate::proto::ModelProto;
use crate::read::{Storage, Weights, decode};
use crate::stage::Checkpoint;

/// An ONNX model. Cloning is cheap.
#[derive(Clone)]
pub struct Model {
    /// The file as written. Its `raw_data` fields point into a mapping, which faults if the file has shrunk, so
    /// nothing reads them once the model is open.
    proto: Arc<ModelProto>,
    plan: Arc<Plan>,
}

impl Model {
    /// Opens a model, leaving its weights in their files until they are needed.
    ///
    /// A model that Ingot cannot run opens too: see [`Self::check_supported`].
    pub fn open(path: &Path) -> Result<Self> {
        Storage::open(path).and_then(Self::load).map_err(|error| error.within(path.display()))
    }

    /// Reads a model from the contents of its file. It cannot have external data.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::load(Storage::in_memory(bytes))
    }

    fn load(mut storage: Storage) -> Result<Self> {
        let proto = decode(storage.bytes())?;
        let plan = Plan::new(&proto, Weights::new(&mut storage))?;
        storage.release_pages();
        Ok(Self { proto: proto.into(), plan: plan.into() })
    }

    /// What the model is made of.
    pub fn summary(&self) -> Summary {
        Summary::new(&self.proto, &self.plan)
    }

    /// Fails with a list of every operator, attribute and type in the model that Ingot lacks.
    ///
    /// An attribute's value that Ingot lacks is found later, when its node is lowered.
    pub fn check_supported(&self) -> Result<()> {
        self.plan.check_supported()
    }
}

impl SourceModel for Model {
    fn inputs(&self) -> &[ValueInfo] {
        &self.plan.inputs
    }

    fn outputs(&self) -> &[ValueInfo] {
        &self.plan.outputs
    }

    fn entry(&self) -> Arc<dyn Stage> {
        Arc::new(Checkpoint::entry(self.plan.clone()))
    }

    fn node(&self, id: SourceId) -> SourceNode {
        self.plan.node(id).clone()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut model = f.debug_struct("Model");
        model.field("inputs", &self.inputs()).field("outputs", &self.outputs()).finish_non_exhaustive()
    }
}
