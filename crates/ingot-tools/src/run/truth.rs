//! A classifier's accuracy against the true classes.

use std::path::{Path, PathBuf};

use ingot::{Error, Result};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::classify::{Class, Labels};
use crate::data::{Format, Loader, Member};
use crate::file::read_lines;

/// What may stand between a file's name and its class.
const SEPARATORS: [char; 4] = [' ', '\t', ',', ';'];

/// The true classes. Each line is a class, in the order of the samples, or a file's name and then its class. A class
/// is its index or its label.
#[derive(Clone, Debug)]
pub struct Truth {
    lines: Vec<String>,
    source: String,
}

impl Truth {
    /// Reads a text file.
    pub fn read(path: &Path) -> Result<Self> {
        let mut lines = read_lines(path)?;
        lines.retain(|line| !unquoted(line).is_empty());
        Ok(Self { lines, source: path.display().to_string() })
    }

    /// Takes the lines as they are.
    pub fn new(lines: Vec<String>) -> Self {
        Self { lines, source: "the truth".into() }
    }

    fn fault(&self, message: String) -> Error {
        Error::Argument(message).within(&self.source)
    }
}

/// How often the true class was among the best.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Accuracy {
    /// The rows that were scored.
    pub count: usize,
    /// The share of them whose best class was the true one.
    pub top1: f64,
    /// The share that had it among the best five.
    pub top5: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Answer<'a> {
    Index(usize),
    /// Kept as text, since two classes may have one label.
    Label(&'a str),
}

/// The scoring of one job.
pub(super) struct Marking<'a> {
    truth: &'a Truth,
    /// In the order of the samples' rows, or one for each sample if `by_file`.
    answers: Vec<Answer<'a>>,
    by_file: bool,
    /// The samples and rows that have been scored.
    samples: usize,
    rows: usize,
    hits: [usize; 2],
}

impl<'a> Marking<'a> {
    pub(super) fn new(truth: &'a Truth, labels: Option<&'a Labels>, data: &Loader) -> Result<Self> {
        let labels: FxHashMap<_, _> = labels
            .iter()
            .flat_map(|labels| labels.names())
            .map(|name| (&**name, Answer::Label(name)))
            .collect();
        let answer = |text: &str| {
            labels.get(unquoted(text)).copied().or(unquoted(text).parse().ok().map(Answer::Index))
        };
        let named = |line: &'a String| {
            line.match_indices(SEPARATORS)
                .find_map(|(end, _)| Some((unquoted(&line[..end]), answer(&line[end + 1..])?)))
        };
        let unclear = |line: &String| {
            let labelled = if labels.is_empty() { " (or with --labels, its label)" } else { " or label" };
            truth.fault(format!("{line:?} is not a class's index{labelled}, alone or after a file's name"))
        };

        let by_file = truth.lines.last().is_some_and(|line| answer(line).is_none());
        let answers = if by_file {
            // A first line without a class is a table's header.
            let header = truth.lines.len() > 1 && named(&truth.lines[0]).is_none();
            let lines =
                truth.lines[header.into()..].iter().map(|line| named(line).ok_or_else(|| unclear(line)));
            by_sample(lines.collect::<Result<_>>()?, data).map_err(|message| truth.fault(message))?
        } else {
            truth
                .lines
                .iter()
                .map(|line| answer(line).ok_or_else(|| unclear(line)))
                .collect::<Result<Vec<_>>>()?
        };
        let marking = Self { truth, answers, by_file, samples: 0, rows: 0, hits: [0; 2] };
        match data.count() {
            Some(count) if count > marking.answers.len() => Err(marking.miscount(count)),
            _ => Ok(marking),
        }
    }

    /// Scores the best of `classes` classes in each row of a sample.
    pub(super) fn add(&mut self, member: &Member, rows: &[Vec<Class>], classes: usize) -> Result<()> {
        // A sample that could not be read is taken to have had one row.
        let start = if self.by_file { member.number } else { self.rows + member.number - self.samples };
        if self.by_file && rows.len() != 1 {
            let (name, rows) = (&member.name, rows.len());
            return Err(self
                .truth
                .fault(format!("it has one class for each file, but {name} gives {rows} rows of scores")));
        }
        let answers =
            self.answers.get(start..start + rows.len()).ok_or_else(|| self.miscount(start + rows.len()))?;
        for (best, &answer) in rows.iter().zip(answers) {
            if let Answer::Index(index) = answer
                && index >= classes
            {
                return Err(self
                    .truth
                    .fault(format!("there is no class {index}: the model has {classes}, counted from 0")));
            }
            let is_true = |class: &Class| {
                answer == Answer::Index(class.index)
                    || class.label.as_deref().map(Answer::Label) == Some(answer)
            };
            // NaN ranks first so that it is seen, which must not count as a result.
            let rank = best.iter().take_while(|class| !class.score.is_nan()).position(is_true);
            for (hits, within) in self.hits.iter_mut().zip([1, 5]) {
                *hits += usize::from(rank.is_some_and(|rank| rank < within));
            }
        }
        self.samples += 1;
        self.rows += rows.len();
        Ok(())
    }

    pub(super) fn finish(self, unread: usize) -> Result<Accuracy> {
        if self.rows + unread != self.answers.len() {
            return Err(self.miscount(self.rows + unread));
        }
        let [top1, top5] = self.hits.map(|hits| hits as f64 / self.rows as f64);
        Ok(Accuracy { count: self.rows, top1, top5 })
    }

    fn miscount(&self, needed: usize) -> Error {
        let given = self.answers.len();
        let amount = if needed > given { "at least " } else { "" };
        self.truth.fault(format!(
            "it has {given} classes for {amount}{needed} samples; give one for each, or name their files"
        ))
    }
}

fn unquoted(text: &str) -> &str {
    text.trim_matches(SEPARATORS).trim_matches('"')
}

/// The answer for each sample: that of the longest ending of its path that is listed, or else of its stem.
fn by_sample<'a>(listed: Vec<(&str, Answer<'a>)>, data: &Loader) -> Result<Vec<Answer<'a>>, String> {
    let mut by_path = FxHashMap::default();
    // None where two files have one stem.
    let mut by_stem = FxHashMap::<String, Option<Answer>>::default();
    for (name, answer) in listed {
        let path = PathBuf::from(name.replace('\\', "/"));
        if let Some(stem) = if Format::of(&path).is_some() { path.file_stem() } else { path.file_name() } {
            let known = by_stem.entry(stem.to_string_lossy().into()).or_insert(Some(answer));
            *known = known.filter(|&known| known == answer);
        }
        if by_path.insert(path, answer).is_some_and(|earlier| earlier != answer) {
            return Err(format!("it gives {name} two classes"));
        }
    }
    if data.count().is_none() {
        return Err("it names files, but the samples are arrays; list only their classes".into());
    }
    let answer = |(name, files): (String, Vec<PathBuf>)| {
        let path = files.into_iter().next().unwrap_or_else(|| name.clone().into());
        let mut endings =
            (0..path.iter().count()).map(|skipped| path.iter().skip(skipped).collect::<PathBuf>());
        let found =
            endings.find_map(|ending| by_path.get(&ending).copied()).or_else(|| *by_stem.get(&name)?);
        found.ok_or_else(|| format!("it has no class for {}", path.display()))
    };
    data.listing().map(answer).collect()
}
