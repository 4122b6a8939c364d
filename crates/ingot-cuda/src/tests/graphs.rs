use ingot_optimize::{Options, optimize};
use ingot_program::Precision;
use ingot_testing::{Case, random_graph};

use super::{check_against, cuda, is_real};
use crate::parallel;

#[test]
fn random_graphs_agree_with_the_reference() {
    let seeds = std::env::var("INGOT_TEST_SEEDS")
        .map_or(if is_real() { 60 } else { 6 }, |count| count.parse().unwrap());
    let check = |&seed: &u64| {
        let (original, inputs) = random_graph(seed);
        let graph =
            if seed % 3 == 0 { original.clone() } else { optimize(original.clone(), &Options::default())? };
        Ok(check_against(&cuda(Precision::Bits32), &Case { graph, inputs }, &original, 1e-4))
    };
    parallel::map(&(0..seeds).collect::<Vec<_>>(), check).unwrap();
}
