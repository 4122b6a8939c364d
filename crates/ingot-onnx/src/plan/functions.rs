//! The functions that a model defines for itself.

use ingot_graph::{Error, Result, ensure};
use rustc_hash::FxHashMap;

use super::domain_name;
use crate::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto};

/// How deep graphs and calls may nest, so that recursion over them is safe.
pub const MAX_DEPTH: usize = 64;

/// How many nodes inlining may add to a model.
const MAX_INLINED: u64 = 1 << 20;

/// A function's domain, name and overload.
type Name<'a> = (&'a str, &'a str, &'a str);

pub struct Functions<'a>(FxHashMap<Name<'a>, &'a FunctionProto>);

impl<'a> Functions<'a> {
    /// Checks, without inlining anything, that inlining every call in `graph` will end in good time.
    pub fn new(functions: &'a [FunctionProto], graph: &'a GraphProto) -> Result<Self> {
        let mut table = Self(FxHashMap::default());
        for function in functions {
            ensure!(
                table.0.insert(signature(function), function).is_none(),
                "the function {:?} is defined twice",
                function.name()
            );
        }
        if !functions.is_empty()
            && table.inlined(&graph.node, false, 0, &mut FxHashMap::default())? > MAX_INLINED
        {
            return Err(Error::Unsupported(format!(
                "the model's functions expand to more than {MAX_INLINED} nodes"
            )));
        }
        Ok(table)
    }

    pub fn called_by(&self, node: &'a NodeProto) -> Option<&'a FunctionProto> {
        self.0.get(&callee(node)).copied()
    }

    /// The nodes that calls bring in. `sizes` has that for each function, or None while it is being counted.
    fn inlined(
        &self,
        nodes: &'a [NodeProto],
        in_function: bool,
        depth: usize,
        sizes: &mut FxHashMap<Name<'a>, Option<u64>>,
    ) -> Result<u64> {
        check_depth(depth)?;
        let mut total = 0u64;
        for node in nodes {
            // A node with very many inputs or listed numbers costs as much as several.
            let listed =
                node.attribute.iter().map(|each| each.ints.len() + each.floats.len() + each.s().len());
            let own = 1 + (node.input.len() + node.output.len() + listed.sum::<usize>()) / 64;
            total = total.saturating_add(if in_function { own as u64 } else { 0 });
            for graph in node.attribute.iter().flat_map(graphs) {
                total = total.saturating_add(self.inlined(&graph.node, in_function, depth + 1, sizes)?);
            }
            let Some(function) = self.called_by(node) else { continue };
            let size = match sizes.insert(callee(node), None) {
                None => self.inlined(&function.node, true, depth + 1, sizes)?,
                Some(Some(size)) => size,
                Some(None) => {
                    return Err(Error::Invalid(format!("the function {:?} calls itself", function.name())));
                }
            };
            sizes.insert(callee(node), Some(size));
            total = total.saturating_add(size);
        }
        Ok(total)
    }
}

pub fn signature(function: &FunctionProto) -> Name<'_> {
    (domain_name(function.domain()), function.name(), function.overload())
}

pub fn callee(node: &NodeProto) -> Name<'_> {
    (domain_name(node.domain()), node.op_type(), node.overload())
}

pub fn graphs(attribute: &AttributeProto) -> impl Iterator<Item = &GraphProto> {
    attribute.g.as_deref().into_iter().chain(&attribute.graphs)
}

pub fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, "graphs and functions are nested more than {MAX_DEPTH} deep");
    Ok(())
}
