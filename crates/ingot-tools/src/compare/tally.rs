//! Sums up the outputs of any number of samples, keeping the worst of each.

use std::collections::BTreeSet;

use ingot::{Model, Result};
use rustc_hash::FxHashSet;

use super::{Check, CompareOptions, CompareReport, Difference, OutputReport, Remedy};
use crate::data::InputOrigin;
use crate::piece::Values;

/// How many names a message lists.
const LISTED: usize = 5;

pub(super) struct Tally<'a> {
    model: &'a Model,
    check: &'a Check,
    options: &'a CompareOptions,
    /// The outputs that are to be compared, each with its record once it has been.
    outputs: Vec<(&'a str, Option<Record>)>,
    /// The outputs that only one side has had.
    unexpected: BTreeSet<&'a str>,
    missing: BTreeSet<String>,
    samples: usize,
    failed_samples: Vec<usize>,
}

struct Record {
    report: OutputReport,
    last_failure: Option<usize>,
    /// Whether any sample has had a finite element, or a fault.
    has_compared: bool,
    /// What would let every sample so far pass, once one has failed.
    would_pass: Option<Vec<Remedy>>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(model: &'a Model, check: &'a Check, options: &'a CompareOptions) -> Result<Self> {
        for name in &options.only {
            ingot::position(model.outputs(), "output", name).map_err(|error| error.within("--only"))?;
        }
        let mut seen = FxHashSet::default();
        let names = model.outputs().iter().map(|output| &output.name);
        let names = names
            .filter(|&name| (options.only.is_empty() || options.only.contains(name)) && seen.insert(name));
        Ok(Self {
            model,
            check,
            options,
            outputs: names.map(|name| (name.as_str(), None)).collect(),
            unexpected: BTreeSet::new(),
            missing: BTreeSet::new(),
            samples: 0,
            failed_samples: Vec::new(),
        })
    }

    /// Compares the outputs of one sample, and tells whether those that both sides have pass.
    pub(super) fn add(&mut self, sample: usize, actual: &Values, expected: &Values) -> bool {
        let is_layer = |name: &str| self.options.layers && self.model.outline().producer(name).is_some();
        let is_missing =
            |name: &&String| self.options.only.is_empty() && !actual.contains_key(*name) && !is_layer(name);
        self.missing.extend(expected.keys().filter(is_missing).cloned());
        let mut passed = true;
        for (name, record) in &mut self.outputs {
            let Some(expected) = expected.get(*name) else {
                self.unexpected.insert(name);
                continue;
            };
            let difference = Difference::new(name, actual[*name].view(), expected.view(), self.check);
            passed &= difference.passed;
            let first = || Record {
                report: OutputReport {
                    name: (*name).into(),
                    sample,
                    failures: 0,
                    difference: difference.clone(),
                },
                last_failure: None,
                has_compared: false,
                would_pass: None,
            };
            record.get_or_insert_with(first).add(sample, difference);
        }
        self.samples = sample + 1;
        if !passed && self.failed_samples.last() != Some(&sample) {
            self.failed_samples.push(sample);
        }
        passed
    }

    /// A report that has not passed yet.
    pub(super) fn finish(self, actual: String, expected: String, inputs: Vec<InputOrigin>) -> CompareReport {
        let mut problems = Vec::new();
        if !self.missing.is_empty() {
            let are_layers = self.missing.iter().all(|name| self.model.outline().producer(name).is_some());
            let fix = if are_layers {
                "they are tensors inside it, which --layers compares"
            } else {
                "--only leaves outputs out"
            };
            problems
                .push(format!("expected outputs are missing from the model: {}; {fix}", list(&self.missing)));
        }
        if !self.unexpected.is_empty() {
            problems.push(format!(
                "the outputs have different names: {expected} has no {}",
                list(&self.unexpected)
            ));
        }
        let records: Vec<_> = self.outputs.into_iter().filter_map(|(_, record)| record).collect();
        let blank = || records.iter().filter(|record| !record.has_compared).map(|record| &record.report);
        // An output may rightly be empty, but a class picked from scores that are all NaN proves nothing.
        let not_finite: BTreeSet<_> = blank()
            .filter(|report| !report.difference.shape.contains(&0))
            .map(|report| &report.name)
            .collect();
        let mut notes = Vec::new();
        if blank().count() == records.len() && problems.is_empty() {
            problems
                .push("nothing was compared: the outputs hold no finite element; use other inputs".into());
        } else if !not_finite.is_empty() {
            problems.push(format!(
                "nothing was compared in {}: both sides hold only NaN or infinity; use other inputs, or --only",
                list(&not_finite)
            ));
        } else if let Some(report) = blank().next() {
            notes.push(format!("output {:?} was empty on both sides in every sample", report.name));
        }
        let finish = |Record { mut report, would_pass, .. }| {
            report.difference.would_pass = would_pass.unwrap_or_default();
            report
        };
        CompareReport {
            passed: false,
            actual,
            expected,
            samples: self.samples,
            failed_samples: self.failed_samples,
            inputs,
            problems,
            notes,
            outputs: records.into_iter().map(finish).collect(),
            layers: None,
        }
    }
}

impl Record {
    fn add(&mut self, sample: usize, difference: Difference) {
        self.has_compared |= difference.compared > 0 || !difference.passed;
        if !difference.passed {
            self.report.failures += usize::from(self.last_failure.replace(sample) != Some(sample));
            let widen = |earlier: &Remedy| difference.would_pass.iter().find_map(|&own| earlier.widest(own));
            let so_far = self.would_pass.as_ref().unwrap_or(&difference.would_pass);
            self.would_pass = Some(so_far.iter().filter_map(widen).collect());
        }
        if difference.size().is_worse_than(self.report.difference.size()) {
            (self.report.sample, self.report.difference) = (sample, difference);
        }
    }
}

fn list(names: &BTreeSet<impl AsRef<str>>) -> String {
    let listed: Vec<_> = names.iter().take(LISTED).map(|name| format!("{:?}", name.as_ref())).collect();
    match names.len() - listed.len() {
        0 => listed.join(", "),
        rest => format!("{} and {rest} more", listed.join(", ")),
    }
}
