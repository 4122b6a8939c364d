//! Writes `docs/operators.md` from the table.

use std::collections::HashSet;
use std::path::Path;
use std::{env, fs};

use super::{FAMILIES, Lowering, NEWEST_OPSET, Operator};

const UPDATE: &str = "UPDATE_DOCS=1 cargo test -p ingot-onnx";

fn manual() -> String {
    let count = Operator::all().count();
    let mut page = format!(
        "\
<!-- Generated from crates/ingot-onnx/src/ops by `{UPDATE}`. -->

# ONNX operators

Ingot runs the {count} operators below, and a model's own functions, in opsets 7 to {NEWEST_OPSET}. An older opset works where
an operator's definition has not changed since. Names without a domain are from ONNX's default one.

Values are tensors, sequences and optionals. Tensors have at most {rank} axes, and hold floats of 4 to 64 bits, integers of
2 to 64 bits, booleans or strings.

Anything else is refused with an error that names the node: other operators and domains, complex and sparse tensors,
attributes that are not listed, and the cases under *Refused*. `ingot inspect MODEL` lists the operators that a model
lacks.

*Deciding inputs*, counted from 0, are those whose values fix a shape or a branch. Where one is known only at run
time, the run pauses there, and the rest of the model is compiled once for each value. It may take at most {kib} KiB.

Operators marked *host* run between compiled segments, on one CPU thread. So does any operator that is given strings.

## Where ONNX leaves a choice

| Operators | Ingot's choice |
|---|---|
| Random numbers, and `Dropout` in training | With a `seed`, every run gives the same numbers, which are not those of other engines. Without one, every run gives fresh numbers. |
| `Cast` of floats to integers of 8 bits or more | A number outside the type's range becomes the nearest in it, and NaN becomes 0. |
| `Cast` to strings | The shortest plain decimal that reads back as the same number, or `NaN`, `INF` or `-INF`. |
| `RoiAlign`, `MaxRoiPool` | They compute in float32, whatever their input's type. |
| `DFT`, `STFT`, `Det`, `CumProd`, `LogCumSumExp` | Floats are computed in float64 and rounded once. |
| `ImageDecoder` | Pixels of lossy formats can differ a little from those of other decoders. |
| `Loop` and `Scan` with no passes | A scan output takes its type from the declaration in the body: an open size is 0, and an open element type is float32. |
| `Unique` | The two zeros are one value. So are all NaNs, which sort last. |

## Where onnxruntime differs

| Case | Ingot | onnxruntime |
|---|---|---|
| `Slice` backwards to an end of `INT_MAX` | Empty, as ONNX defines | Goes on to the first element |
| `Resize` that blends integers | Rounds, as the onnx package does | Truncates |
| Pools with `SAME` padding and dilations | Pads for the dilated kernel, as ONNX defines | Pads for the plain kernel |
| `ConvTranspose` with `SAME` padding and a stride above the kernel's size | The input's size times the stride, as ONNX defines | Smaller |
| `ReduceMean` of no elements | NaN | 0 |
| `ReduceMax` and `ArgMax` over NaN | NaN wins | NaN may be skipped |
| `Clip` of an infinity on a side with no bound | The infinity | The largest finite number |
| `NonZero` of a scalar | No rows, as ONNX defines | One row |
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
    let (name, mark) = (row.name, if matches!(row.lowering, Lowering::Host(_)) { " (*host*)" } else { "" });
    format!("| {name}{mark} | {} | {} | {} |\n", attributes.join(", "), deciding.join(", "), row.refused)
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
