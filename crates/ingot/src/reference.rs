//! The reference interpreter as a device.

use ingot_graph::{Graph, Result};
use ingot_program::{Device, Executable, Footprint, Memo, Observer, RunError};
use ingot_tensor::{Tensor, TensorView};

pub(crate) struct Reference;

impl Device for Reference {
    fn compile(&self, graph: &Graph, _: &Memo) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Interpreted(graph.clone())))
    }

    fn estimate(&self, graph: &Graph) -> Result<Footprint> {
        Ok(Interpreted(graph.clone()).footprint())
    }
}

struct Interpreted(Graph);

impl Executable for Interpreted {
    fn footprint(&self) -> Footprint {
        let commands = self.0.nodes().len();
        Footprint { commands, added_bytes: commands * size_of::<ingot_graph::Node>(), ..Footprint::default() }
    }

    fn run(
        &self,
        inputs: &[TensorView<'_>],
        outputs: &mut [Tensor],
        _: &mut [u8],
        _observer: Option<&mut dyn Observer>,
        _check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(), RunError> {
        for (output, result) in outputs.iter_mut().zip(ingot_reference::run(&self.0, inputs)?) {
            *output = result;
        }
        Ok(())
    }
}
