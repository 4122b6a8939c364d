//! Sweeps over input shapes, written as ais_bench's `--dymShape_range`.

use std::path::Path;

use ingot::{Dim, Error, Result, ValueInfo};

use crate::file::{extension, read_lines};

/// Each shape takes a second or more, and keeps its inputs in memory.
const MOST_SHAPES: usize = 1000;

/// The shapes that `texts` cover, each as texts for `--shape`. Without any, there is one that says nothing.
///
/// A text is `name:1,3,lo~hi~step,a-b-c` or `axis=lo~hi`, and all of them make one sweep. Each line of an `.info`
/// file is a sweep of its own.
pub(super) fn shapes(inputs: &[ValueInfo], texts: &[String]) -> Result<Vec<Vec<String>>> {
    if texts.is_empty() {
        return Ok(vec![Vec::new()]);
    }
    let (files, texts): (Vec<&str>, _) =
        texts.iter().map(String::as_str).partition(|text| extension(Path::new(text)) == "info");
    let mut sweeps = Vec::from_iter((!texts.is_empty()).then(|| texts.join(";")));
    for file in files {
        match read_lines(Path::new(file))? {
            lines if lines.is_empty() => return Err(Error::Argument(format!("{file} has no shapes"))),
            lines => sweeps.extend(lines),
        }
    }
    let mut shapes = Vec::new();
    for text in sweeps {
        let within = |error: Error| error.within(format_args!("--dymShape_range {text}"));
        shapes.extend(Sweep::parse(inputs, &text).and_then(|sweep| sweep.expand()).map_err(within)?);
        count(Some(shapes.len())).map_err(within)?;
    }
    Ok(shapes)
}

#[derive(Default)]
struct Sweep<'a> {
    axes: Vec<Axis<'a>>,
    /// The start of a text for `--shape`, and the places in `axes` of the sizes that follow it.
    parts: Vec<(String, Vec<usize>)>,
}

/// An axis with a name is one axis, however many inputs have it.
struct Axis<'a> {
    name: Option<&'a str>,
    sizes: Vec<usize>,
}

impl<'a> Sweep<'a> {
    fn parse(inputs: &'a [ValueInfo], text: &'a str) -> Result<Self> {
        let mut sweep = Self::default();
        for part in text.split(';').map(str::trim).filter(|part| !part.is_empty()) {
            let (name, dims) = part.rsplit_once(':').map_or((None, part), |(name, dims)| (Some(name), dims));
            if dims.contains('=') {
                part.split(',').try_for_each(|assignment| sweep.add_assignment(assignment))?;
                continue;
            }
            let index = name.map_or(Ok(0), |name| ingot::position(inputs, "input", name))?;
            let declared = inputs.get(index).and_then(|input| input.shape.as_deref()).unwrap_or_default();
            let add = |(axis, sizes)| match declared.get(axis) {
                Some(Dim::Named(name)) => sweep.add_axis(Some(name), sizes),
                _ => sweep.add_axis(None, sizes),
            };
            let axes =
                dims.trim_matches(['[', ']']).split(',').enumerate().map(add).collect::<Result<_>>()?;
            sweep.parts.push((name.map(|name| format!("{name}:")).unwrap_or_default(), axes));
        }
        if sweep.parts.is_empty() { Err(Error::Argument("it has no shapes".into())) } else { Ok(sweep) }
    }

    fn add_assignment(&mut self, assignment: &'a str) -> Result<()> {
        let (name, sizes) = assignment.rsplit_once('=').ok_or_else(|| {
            Error::Argument(format!("{assignment:?} names no axis; list sizes as in batch=1-8-32"))
        })?;
        let axis = self.add_axis(Some(name.trim()), sizes)?;
        self.parts.push((format!("{}=", name.trim()), vec![axis]));
        Ok(())
    }

    fn add_axis(&mut self, name: Option<&'a str>, text: &str) -> Result<usize> {
        let sizes = sizes(text.trim())?;
        match name.zip(self.axes.iter().position(|axis| axis.name == name)) {
            Some((_, known)) if self.axes[known].sizes == sizes => Ok(known),
            Some((name, _)) => Err(Error::Argument(format!(
                "the axis {name:?} has one size in all inputs, so give it the same sizes each time"
            ))),
            None => {
                self.axes.push(Axis { name, sizes });
                Ok(self.axes.len() - 1)
            }
        }
    }

    /// Every combination of sizes. The last axis changes fastest.
    fn expand(&self) -> Result<Vec<Vec<String>>> {
        let total = self.axes.iter().try_fold(1usize, |total, axis| total.checked_mul(axis.sizes.len()));
        let shape = |mut number: usize| {
            let mut chosen = vec![String::new(); self.axes.len()];
            for (size, axis) in chosen.iter_mut().zip(&self.axes).rev() {
                *size = axis.sizes[number % axis.sizes.len()].to_string();
                number /= axis.sizes.len();
            }
            let text = |(start, axes): &(String, Vec<usize>)| {
                start.clone() + &axes.iter().map(|&axis| &*chosen[axis]).collect::<Vec<_>>().join(",")
            };
            self.parts.iter().map(text).collect()
        };
        Ok((0..count(total)?).map(shape).collect())
    }
}

/// Reads `8`, `lo~hi`, `lo~hi~step` or `224-300`.
fn sizes(text: &str) -> Result<Vec<usize>> {
    let malformed = || {
        Error::Argument(format!(
            "{text:?} gives no sizes; write one size, a rising range such as 1~8 or 16~64~16, or a list such as \
             224-300"
        ))
    };
    let numbers = |separator| -> Result<Vec<usize>> {
        text.split(separator).map(|number| number.trim().parse().map_err(|_| malformed())).collect()
    };
    if !text.contains('~') {
        return numbers('-');
    }
    let (low, high, step) = match numbers('~')?[..] {
        [low, high] if low <= high => (low, high, 1),
        [low, high, step] if low <= high && step > 0 => (low, high, step),
        _ => return Err(malformed()),
    };
    count(((high - low) / step).checked_add(1))?;
    Ok((low..=high).step_by(step).collect())
}

fn count(shapes: Option<usize>) -> Result<usize> {
    shapes.filter(|&shapes| shapes <= MOST_SHAPES).ok_or_else(|| {
        Error::Argument(format!(
            "that is more than {MOST_SHAPES} shapes; give ranges a step, as in 64~512~64"
        ))
    })
}
