//! The `ingot` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    ingot_cli::main(std::env::args_os().collect()).into()
}
