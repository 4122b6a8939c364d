//! The binary itself. The verbs are tested in depth from Python, where the onnx package builds models.

use std::process::{Command, Output};

fn ingot(arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ingot"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"));
    command.args(arguments.split(' ')).output().unwrap()
}

#[test]
fn the_example_is_a_seven() {
    let output = ingot("run digits.onnx -i seven.png --top 1 --labels labels.txt");
    assert!(output.status.success(), "{output:?}");
    assert!(output.stdout.ends_with(b"seven\n"), "{output:?}");
}

#[test]
fn a_fault_exits_2() {
    let output = ingot("run seven.png");
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    assert!(output.stderr.starts_with(b"error: "), "{output:?}");
}
