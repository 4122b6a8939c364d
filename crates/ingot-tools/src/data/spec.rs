//! The syntax of `--input`.
//!
//! Names may contain `:`, and paths may contain `,` and `;`, so a text is split by what the model's inputs are
//! called and by which files exist.

use std::fs;
use std::path::{Path, PathBuf};

use ingot::{Error, Result, ValueInfo};

use super::ValueRange;
use super::shapes::parse_size;
use crate::file::{cannot_read, extension};

const SEPARATORS: [char; 2] = [';', ','];

/// No path is longer, so that splitting a long list takes linear time.
const LONGEST_PATH: usize = 4096;

/// Where the values of an input come from.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Source {
    Npy(PathBuf),
    Npz(PathBuf),
    Image(PathBuf),
    Generated(Pattern),
}

/// Values that are made up.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Pattern {
    Zeros,
    Random {
        range: Option<ValueRange>,
        sizes: Vec<usize>,
        /// Whether the model's remaining axes follow `sizes`.
        open: bool,
    },
}

impl Pattern {
    /// A bare `#rand`.
    pub(super) const RANDOM: Self = Self::Random { range: None, sizes: Vec::new(), open: true };
}

/// One part of a sample.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Feed {
    /// The source of the input with this index.
    Input(usize, Source),
    /// A `.npz` file whose arrays name their inputs themselves.
    Archive(PathBuf),
}

/// The sample that gives every input this pattern.
pub(super) fn generate_all(inputs: &[ValueInfo], pattern: &Pattern) -> Vec<Feed> {
    (0..inputs.len()).map(|index| Feed::Input(index, Source::Generated(pattern.clone()))).collect()
}

/// The samples that one `--input` stands for.
pub(super) fn parse(inputs: &[ValueInfo], text: &str) -> Result<Vec<Vec<Feed>>> {
    let parts = split(inputs, text)?;
    if let [(None, Source::Generated(pattern))] = &parts[..] {
        return Ok(vec![generate_all(inputs, pattern)]);
    }
    let feed = |(place, part)| match part {
        (Some(index), source) => Ok(Feed::Input(index, source)),
        (None, Source::Npz(path)) => Ok(Feed::Archive(path)),
        (None, source) if inputs.len() == 1 => Ok(Feed::Input(0, source)),
        (None, source) if place < inputs.len() => Ok(Feed::Input(place, source)),
        _ => Err(Error::Argument(format!(
            "{text:?} has more sources than the model's {} inputs",
            inputs.len()
        ))),
    };
    let feeds: Vec<Feed> = parts.into_iter().enumerate().map(feed).collect::<Result<_>>()?;
    Ok(if inputs.len() == 1 { feeds.into_iter().map(|feed| vec![feed]).collect() } else { vec![feeds] })
}

/// Each source, with the index of the input that it names.
fn split(inputs: &[ValueInfo], text: &str) -> Result<Vec<(Option<usize>, Source)>> {
    let mut parts = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() || parts.is_empty() {
        let after_name =
            |index: usize| Some((Some(index), rest.strip_prefix(&inputs[index].name)?.strip_prefix(':')?));
        let longest_name = (0..inputs.len()).filter_map(after_name).min_by_key(|(_, after)| after.len());
        let (index, after) = longest_name.unwrap_or((None, rest));
        let after = after.trim_start();
        let Some(end) = source_end(after) else { return Err(diagnose(inputs, rest, after)) };
        parts.push((index, source(after[..end].trim_end())?));
        rest = after[end..].trim_start().trim_start_matches(SEPARATORS).trim_start();
    }
    Ok(parts)
}

/// The places where a source at the start of `text` could end.
fn ends(text: &str) -> impl Iterator<Item = usize> {
    text.match_indices(SEPARATORS).map(|(end, _)| end).chain([text.len()])
}

/// The length of the source that `text` starts with, if it starts with one.
fn source_end(text: &str) -> Option<usize> {
    ends(text).take_while(|&end| end <= LONGEST_PATH).find(|&end| {
        let source = text[..end].trim_end();
        let pattern = source.starts_with('#') && source.contains('(') == source.ends_with(')');
        pattern || fs::metadata(source).is_ok_and(|found| !found.is_dir())
    })
}

/// Why `part`, whose known name (if any) is followed by `after`, has no source.
fn diagnose(inputs: &[ValueInfo], part: &str, after: &str) -> Error {
    let first = &after[..ends(after).next().unwrap_or_default()];
    let colons = part.match_indices(':').map(|(colon, _)| colon);
    let mut in_first = colons.take_while(|&colon| colon < part.len() - after.len() + first.len());
    if let Some(colon) = in_first.find(|&colon| source_end(&part[colon + 1..]).is_some())
        && let Err(unknown_name) = ingot::position(inputs, "input", &part[..colon])
    {
        return unknown_name;
    }
    match fs::metadata(first) {
        _ if first.is_empty() || first.starts_with('#') => no_source(after),
        Ok(_) => cannot_read(Path::new(first), "it is a folder; name the files in it"),
        Err(error) => cannot_read(Path::new(first), error),
    }
}

fn no_source(text: &str) -> Error {
    Error::Argument(format!(
        "{text:?} is not input data; give a .npy, .npz, .png, .jpg or .bmp file, #zeros, or #rand(low,high)"
    ))
}

fn source(text: &str) -> Result<Source> {
    Ok(match (text, &*extension(Path::new(text))) {
        (_, "npy") => Source::Npy(text.into()),
        (_, "npz") => Source::Npz(text.into()),
        (_, "png" | "jpg" | "jpeg" | "bmp") => Source::Image(text.into()),
        ("#zeros", _) => Source::Generated(Pattern::Zeros),
        ("#rand", _) => Source::Generated(Pattern::RANDOM),
        _ if text.starts_with("#rand(") => {
            Source::Generated(random(text).map_err(|error| error.within(text))?)
        }
        _ => return Err(no_source(text)),
    })
}

/// Reads `#rand(low,high[,size…][,...])`.
fn random(text: &str) -> Result<Pattern> {
    let arguments: Vec<_> = super::items(text.trim_start_matches("#rand")).collect();
    let (bounds, sizes) = arguments.split_at(arguments.len().min(2));
    let leading = sizes.strip_suffix(&["..."]);
    Ok(Pattern::Random {
        range: Some(bounds.join(",").parse()?),
        sizes: leading.unwrap_or(sizes).iter().copied().map(parse_size).collect::<Result<_>>()?,
        open: leading.is_some() || sizes.is_empty(),
    })
}
