//! The regression gate: holds results to those of an earlier `bench --json`.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use ingot::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{EngineInfo, Measurement, Subject};
use crate::file::{cannot_read, read_lines};

/// An error lists this many of a baseline's results.
const LISTED: usize = 8;

/// A share, which is written with its sign, as in `5%`. A bare `5` or `0.05` could mean either.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Percentage(f64);

impl Default for Percentage {
    fn default() -> Self {
        Self(0.05)
    }
}

impl FromStr for Percentage {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        match number {
            Some(percent @ 0.0..f64::INFINITY) => Ok(Self(percent / 100.0)),
            _ => Err(Error::Argument(format!("{text:?} is not a percentage; write it like 5% or 2.5%"))),
        }
    }
}

impl fmt::Display for Percentage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 100.0) as f32)
    }
}

/// How results compare with a baseline.
#[derive(Clone, Debug, Serialize)]
pub struct Gate {
    /// Whether every check passed.
    pub passed: bool,
    /// The regression that is allowed, where 0.05 is 5%.
    pub max_regression: Percentage,
    /// At least one for each result, other than those of `--against`.
    pub checks: Vec<Check>,
}

/// One figure of one result, then and now.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// The result's index.
    pub result: usize,
    /// The figure.
    pub metric: Metric,
    /// Its value in the baseline.
    pub baseline: f64,
    /// Its value now.
    pub measured: f64,
    /// How much longer the same work takes, where 0.05 is 5%. It is negative for a gain.
    pub regression: f64,
    /// Whether that is allowed.
    pub passed: bool,
}

/// A figure that the gate checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// The median latency.
    MedianMs,
    /// The throughput. It is checked only for several streams, since the latency of one implies it.
    RunsPerSecond,
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::MedianMs => "median ms",
            Self::RunsPerSecond => "runs/s",
        })
    }
}

impl Gate {
    /// `earlier` has the index of each result that is checked, and its figures in the baseline.
    pub(super) fn new(
        results: &[Measurement],
        earlier: &[(usize, Figures)],
        max_regression: Percentage,
    ) -> Self {
        let mut checks = Vec::new();
        for &(result, then) in earlier {
            let mut check = |metric, baseline, measured, slowdown: f64| {
                let regression = slowdown - 1.0;
                checks.push(Check {
                    result,
                    metric,
                    baseline,
                    measured,
                    regression,
                    passed: regression <= max_regression.0,
                });
            };
            let (median, rate) = (results[result].latency_ms.median, results[result].runs_per_second);
            check(Metric::MedianMs, then.latency_ms.median, median, median / then.latency_ms.median);
            if results[result].subject.streams > 1 {
                check(Metric::RunsPerSecond, then.runs_per_second, rate, then.runs_per_second / rate);
            }
        }
        Self { passed: checks.iter().all(|check| check.passed), max_regression, checks }
    }
}

/// What the gate needs of an earlier report.
#[derive(Deserialize)]
pub(super) struct Baseline {
    #[serde(skip)]
    path: PathBuf,
    results: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    figures: Figures,
}

/// What must agree for two results to be comparable.
#[derive(Deserialize)]
struct Identity {
    model: PathBuf,
    engine: EngineInfo,
    streams: usize,
    inputs: Vec<Input>,
}

#[derive(PartialEq, Deserialize)]
struct Input {
    shape: Vec<usize>,
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Figures {
    latency_ms: Median,
    runs_per_second: f64,
}

#[derive(Clone, Copy, Deserialize)]
struct Median {
    median: f64,
}

impl Baseline {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let refuse = |cause: &dyn fmt::Display| {
            cannot_read(path, format_args!("{cause}; a baseline is the output of `ingot bench --json`"))
        };
        let baseline: Self =
            serde_json::from_str(&read_lines(path)?.join("\n")).map_err(|error| refuse(&error))?;
        let sound =
            |Entry { figures, .. }: &Entry| figures.latency_ms.median > 0.0 && figures.runs_per_second > 0.0;
        if baseline.results.is_empty() || !baseline.results.iter().all(sound) {
            return Err(refuse(&"it must have results, with times above 0"));
        }
        Ok(Self { path: path.into(), ..baseline })
    }

    /// The figures to hold `subject` to. Having none is an error, or it would pass unchecked.
    pub(super) fn find(&self, subject: &Subject) -> Result<Figures> {
        let wanted = Identity {
            model: subject.model.clone().into(),
            engine: subject.engine.clone(),
            streams: subject.streams,
            inputs: subject.inputs.iter().map(|input| Input { shape: input.shape.clone() }).collect(),
        };
        let matches: Vec<_> = self.results.iter().filter(|entry| entry.identity.matches(&wanted)).collect();
        let (fault, listed) =
            match (matches.iter().find(|entry| entry.identity.model == wanted.model), &matches[..]) {
                (Some(entry), _) | (None, [entry]) => return Ok(entry.figures),
                (None, []) => ("no result", self.results.iter().collect()),
                _ => ("several results", matches),
            };
        let mut lines: Vec<_> = listed.iter().take(LISTED).map(|entry| entry.identity.to_string()).collect();
        lines.extend((listed.len() > LISTED).then(|| format!("and {} more", listed.len() - LISTED)));
        Err(Error::Argument(format!(
            "the baseline {} has {fault} for {wanted}. Give the paths and flags that it was made with, or make \
             it again. It has:\n  {}",
            self.path.display(),
            lines.join("\n  ")
        )))
    }
}

impl Identity {
    /// The instruction set may differ: losing a wide one is a regression. One path may be the end of the other.
    fn matches(&self, other: &Self) -> bool {
        fn from_end(path: &Path) -> impl Iterator<Item = Component<'_>> {
            path.components().rev().take_while(|part| matches!(part, Component::Normal(_)))
        }
        let (ours, theirs) = (&self.engine, &other.engine);
        self.model.file_name() == other.model.file_name()
            && from_end(&self.model).zip(from_end(&other.model)).all(|(a, b)| a == b)
            && (&ours.device, ours.threads, ours.precision)
                == (&theirs.device, theirs.threads, theirs.precision)
            && (self.streams, &self.inputs) == (other.streams, &other.inputs)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.model.display())?;
        self.inputs.iter().try_for_each(|input| write!(f, " {:?}", input.shape))?;
        write!(f, " on {}, --streams {}", self.engine, self.streams)
    }
}
