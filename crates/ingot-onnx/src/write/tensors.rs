//! Every tensor that a model stores, wherever it is.

use crate::proto::{AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto};

type Found<'a> = Vec<&'a mut TensorProto>;

/// Those of initializers and attributes, in graphs, subgraphs and functions.
pub fn tensors(model: &mut ModelProto) -> Found<'_> {
    let mut found = Found::new();
    let training = model
        .training_info
        .iter_mut()
        .flat_map(|info| info.initialization.iter_mut().chain(&mut info.algorithm));
    model.graph.iter_mut().chain(training).for_each(|graph| in_graph(graph, &mut found));
    for function in &mut model.functions {
        in_nodes(&mut function.node, &mut found);
        function.attribute_proto.iter_mut().for_each(|attribute| in_attribute(attribute, &mut found));
    }
    found
}

fn in_graph<'a>(graph: &'a mut GraphProto, found: &mut Found<'a>) {
    found.extend(graph.initializer.iter_mut().chain(graph.sparse_initializer.iter_mut().flat_map(parts)));
    in_nodes(&mut graph.node, found);
}

fn in_nodes<'a>(nodes: &'a mut [NodeProto], found: &mut Found<'a>) {
    nodes
        .iter_mut()
        .flat_map(|node| &mut node.attribute)
        .for_each(|attribute| in_attribute(attribute, found));
}

fn in_attribute<'a>(attribute: &'a mut AttributeProto, found: &mut Found<'a>) {
    let AttributeProto { t, tensors, sparse_tensor, sparse_tensors, g, graphs, .. } = attribute;
    found.extend(t.as_deref_mut().into_iter().chain(tensors));
    found.extend(sparse_tensor.as_deref_mut().into_iter().chain(sparse_tensors).flat_map(parts));
    g.as_deref_mut().into_iter().chain(graphs).for_each(|graph| in_graph(graph, found));
}

fn parts(sparse: &mut SparseTensorProto) -> impl Iterator<Item = &mut TensorProto> {
    sparse.values.iter_mut().chain(&mut sparse.indices)
}
