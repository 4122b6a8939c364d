//! Reads ONNX models and lowers them to Ingot's core graph.

use std::path::Path;
use std::sync::Arc;

use ingot_graph::{Error, Result, SourceId, SourceModel, SourceNode, Stage, ValueInfo};

/// An ONNX model. Cloning is cheap.
#[derive(Clone)]
pub struct Model(Arc<dyn SourceModel>);

/// What a model is made of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Summary {
    pub format: String,
    pub producer: String,
    pub opsets: Vec<(String, i64)>,
    pub metadata: Vec<(String, String)>,
    pub operators: Vec<(String, usize)>,
    pub parameters: u64,
    pub weight_bytes: u64,
    pub unsupported: Vec<SourceNode>,
}

#[allow(missing_docs)]
impl Model {
    pub fn open(_path: &Path) -> Result<Self> {
        Self::from_bytes(Vec::new())
    }

    pub fn from_bytes(_bytes: Vec<u8>) -> Result<Self> {
        Err(Error::Unsupported("this build cannot read ONNX files".into()))
    }

    pub fn summary(&self) -> Summary {
        Summary::default()
    }

    pub fn check_supported(&self) -> Result<()> {
        Ok(())
    }
}

impl SourceModel for Model {
    fn inputs(&self) -> &[ValueInfo] {
        self.0.inputs()
    }

    fn outputs(&self) -> &[ValueInfo] {
        self.0.outputs()
    }

    fn entry(&self) -> Arc<dyn Stage> {
        self.0.entry()
    }

    fn node(&self, id: SourceId) -> SourceNode {
        self.0.node(id)
    }
}
