use ingot_optimize::{Options, optimize};
use ingot_testing::random_graph;

use super::check;

#[test]
fn random_graphs_agree_with_the_reference_optimised_and_not() {
    for seed in 0..300 {
        let (graph, inputs) = random_graph(seed);
        check(&graph, &inputs, &graph, 1e-4);
        check(&optimize(graph.clone(), &Options::default()).unwrap(), &inputs, &graph, 1e-4);
    }
}
