//! Writes `docs/operators.md` from the table.

use std::collections::HashSet;
use std::path::Path;
use std::{env, fs};

use super::{FAMILIES, NEWEST_OPSET, Operator};

const UPDATE: &str = "UPDATE_DOCS=1 cargo test -p ingot-onnx";

fn manual() -> String {
    let count = Operator::all().count();
    let mut page = format!(
        "\
<!-- Generated from crates/ingot-onnx/src/ops by `{UPDATE}`. -->

# ONNX operators

Ingot runs the {count} operators below, from ONNX's default domain, in opsets 7 to {NEWEST_OPSET}. An older opset works where
an operator's definition has not changed since. Tensors have at most {rank} axes, and hold float32, float64, float16,
bfloat16, bool, or integers of 8 to 64 bits, signed or not.

Anything else is refused with an error that names the node: other operators and domains, functions, strings,
sequences, optionals, sparse tensors, 8-bit floats and narrower types, attributes that are not listed, and the cases
under *Refused*. `ingot inspect MODEL` lists the operators that a model lacks.

*Deciding inputs*, counted from 0, are those whose values fix a shape or a branch. Where one is known only at run
time, the run pauses there, and the rest of the model is compiled once for each value. It may take at most {kib} KiB.
",
        rank = crate::MAX_RANK,
        kib = ingot_graph::Constant::SMALL_BYTES >> 10,
    );
    for (family, rows) in FAMILIES {
        page += &format!(
            "\n## {family}\n\n| Operator | Attributes | Deciding inputs | Refused |\n|---|---|---|---|\n"
        );
        page.extend(rows.iter().map(line));
    }
    page
}

fn line(row: &Operator) -> String {
    let attributes: Vec<_> = row.attributes().map(|name| format!("`{name}`")).collect();
    let deciding: Vec<_> = row.deciding.iter().map(usize::to_string).collect();
    format!("| {} | {} | {} | {} |\n", row.name, attributes.join(", "), deciding.join(", "), row.refused)
}

#[test]
fn the_manual_is_up_to_date() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/operators.md");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, manual()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == manual(), "docs/operators.md is stale; run `{UPDATE}`");
}

#[test]
fn no_operator_has_two_rows() {
    let names: Vec<_> = Operator::all().map(|row| row.name).collect();
    assert_eq!(names.iter().collect::<HashSet<_>>().len(), names.len());
}
