//! A program of the user's that says whether a model fails.

use std::fmt;
use std::path::Path;
use std::process::{self, ExitStatus, Stdio};

use ingot::{Error, Result};
use regex::Regex;

/// What stands for the model's path. The second is the file that Polygraphy's checks read.
const MODEL: [&str; 2] = ["{model}", "polygraphy_debug.onnx"];
const INPUTS: &str = "{inputs}";

/// How a shell says that it could not start a command.
const NOT_STARTED: [i32; 2] = [126, 127];

pub(super) struct Command {
    words: Vec<String>,
    fail_pattern: Option<Regex>,
}

/// A run of the command that showed the failure.
pub(super) struct Failed {
    pub(super) status: ExitStatus,
    /// The last line that it printed.
    message: String,
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.message.is_empty() {
            self.status.fmt(f)
        } else {
            write!(f, "{} ({})", self.message, self.status)
        }
    }
}

impl Command {
    pub(super) fn new(text: &str, fail_pattern: Option<&str>) -> Result<Self> {
        let words = shlex::split(text)
            .ok_or_else(|| Error::Argument("--check has a quote that is not closed".into()))?;
        if !words.iter().any(|word| MODEL.iter().any(|mark| word.contains(mark))) {
            return Err(Error::Argument(
                "the check is broken: it is not told which model to try; put {model} where the path belongs"
                    .into(),
            ));
        }
        let fail_pattern = fail_pattern.map(Regex::new).transpose();
        Ok(Self {
            words,
            fail_pattern: fail_pattern.map_err(|error| Error::Argument(format!("--fail-regex: {error}")))?,
        })
    }

    /// Runs it, without a shell. It shows the failure by matching the pattern if there is one, or else by its status.
    pub(super) fn run(&self, model: &Path, inputs: &Path) -> Result<Option<Failed>> {
        let (model, inputs) = (model.to_string_lossy(), inputs.to_string_lossy());
        let fill = |word: &String| {
            MODEL.iter().fold(word.replace(INPUTS, &inputs), |word, mark| word.replace(mark, &model))
        };
        let words: Vec<_> = self.words.iter().map(fill).collect();
        let broken = |cause: &str| {
            Error::Argument(format!("the check is broken: {:?} cannot be run: {cause}", words[0]))
        };
        let output = process::Command::new(&words[0]).args(&words[1..]).stdin(Stdio::null()).output();
        let output = output.map_err(|error| broken(&error.to_string()))?;

        let text = format!(
            "{}\n{}",
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
        let message =
            text.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or_default().to_owned();
        if output.status.code().is_some_and(|code| NOT_STARTED.contains(&code)) {
            return Err(broken(&message));
        }
        let failed =
            self.fail_pattern.as_ref().map_or(!output.status.success(), |pattern| pattern.is_match(&text));
        Ok(failed.then_some(Failed { status: output.status, message }))
    }
}
