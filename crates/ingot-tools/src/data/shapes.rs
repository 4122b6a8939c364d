//! Sizes for the axes that a model leaves open.

use std::sync::Arc;

use ingot::{DType, Dim, Error, Result, Shape, ValueInfo};
use rustc_hash::FxHashMap;

/// What is known of the shapes of a model's inputs, from `--shape` and from data.
#[derive(Clone)]
pub(crate) struct Shapes {
    inputs: Arc<[ValueInfo]>,
    given: Vec<Option<Given>>,
    named: FxHashMap<String, usize>,
}

/// What `--shape` says of one input.
#[derive(Clone, PartialEq)]
enum Given {
    Shape(Shape),
    /// The input is itself a shape, and these are its values.
    Values(Shape),
}

impl Shapes {
    /// Reads texts such as `a:1,3,224,224;b:[1,8]` and `batch=8`.
    pub(crate) fn parse(inputs: &[ValueInfo], texts: &[String]) -> Result<Self> {
        let mut shapes =
            Self { inputs: inputs.into(), given: vec![None; inputs.len()], named: FxHashMap::default() };
        for text in texts.iter().flat_map(|text| text.split_terminator(';')).map(str::trim) {
            shapes.add(text).map_err(|error| error.within(format_args!("--shape {text}")))?;
        }
        Ok(shapes)
    }

    fn add(&mut self, text: &str) -> Result<()> {
        let (name, sizes) = text.rsplit_once(':').map_or((None, text), |(name, sizes)| (Some(name), sizes));
        if sizes.contains('=') {
            return text.split(',').try_for_each(|assignment| self.assign(assignment));
        }
        let index = match name {
            Some(name) => ingot::position(&self.inputs, "input", name)?,
            None if self.inputs.len() == 1 => 0,
            None => return Err(Error::Argument("say which input it is for, as in name:1,3,224,224".into())),
        };
        self.set(index, super::items(&sizes.replace('x', ",")).map(parse_size).collect::<Result<_>>()?)
    }

    fn assign(&mut self, assignment: &str) -> Result<()> {
        let (name, size) = assignment.rsplit_once('=').unwrap_or((assignment, ""));
        let inputs = self.inputs.clone();
        let mut names: Vec<_> = inputs.iter().flat_map(named_axes).map(|(_, name)| name).collect();
        names.sort_unstable();
        names.dedup();
        match names.iter().find(|&&known| known == name.trim()) {
            Some(name) => self.fix(name, parse_size(size.trim())?),
            None => {
                Err(Error::Argument(format!("no input has an axis {name:?}; the named ones are {names:?}")))
            }
        }
    }

    fn set(&mut self, index: usize, shape: Shape) -> Result<()> {
        let input = &self.inputs[index].clone();
        let holds_a_shape = input.dtype.is_some_and(DType::is_integer)
            && input.shape.as_deref() == Some(&[Dim::Fixed(shape.len())]);
        let given = if holds_a_shape {
            Given::Values(shape)
        } else if input.admits(&shape) {
            named_axes(input).try_for_each(|(axis, name)| self.fix(name, shape[axis]))?;
            Given::Shape(shape)
        } else {
            return Err(Error::Argument(format!("input {:?} takes {input}, not {shape}", input.name)));
        };
        match self.given[index].replace(given.clone()) {
            Some(earlier) if earlier != given => {
                Err(Error::Argument("that input has another shape already".into()))
            }
            _ => Ok(()),
        }
    }

    fn fix(&mut self, name: &str, size: usize) -> Result<()> {
        match *self.named.entry(name.into()).or_insert(size) {
            earlier if earlier == size => Ok(()),
            earlier => Err(Error::Argument(format!("the axis {name:?} cannot be both {earlier} and {size}"))),
        }
    }

    /// Takes from an input's data the sizes of the named axes that have none yet.
    pub(crate) fn learn(&mut self, index: usize, shape: &[usize]) {
        for (axis, name) in named_axes(&self.inputs[index]) {
            if let Some(&size) = shape.get(axis) {
                self.named.entry(name.into()).or_insert(size);
            }
        }
    }

    /// An input's declaration, with every size that is known filled in.
    pub(crate) fn narrowed(&self, index: usize) -> ValueInfo {
        let input = &self.inputs[index];
        let narrow = |dim: &Dim| match dim {
            Dim::Named(name) if self.named.contains_key(&**name) => Dim::Fixed(self.named[&**name]),
            dim => dim.clone(),
        };
        let shape = match &self.given[index] {
            Some(Given::Shape(shape)) => Some(shape.iter().copied().map(Dim::Fixed).collect()),
            _ => input.shape.as_ref().map(|dims| dims.iter().map(narrow).collect()),
        };
        ValueInfo { shape, ..input.clone() }
    }

    /// A shape for an input that starts with `leading`, and the axes that had to be assumed to be 1.
    pub(crate) fn complete(&self, index: usize, leading: &[usize]) -> Result<(Shape, Vec<String>)> {
        let Some(dims) = self.narrowed(index).shape else {
            return Err(Error::Argument("the model does not say how many axes it has; give --shape".into()));
        };
        let rest = dims.iter().enumerate().skip(leading.len());
        let assumed = rest.clone().filter_map(|(axis, dim)| match dim {
            Dim::Fixed(_) => None,
            Dim::Named(name) => Some(name.clone()),
            Dim::Unknown => Some(format!("axis {axis}")),
        });
        let shape = leading.iter().copied().chain(rest.map(|(_, dim)| dim.size().unwrap_or(1))).collect();
        Ok((shape, assumed.collect()))
    }

    /// The values that `--shape` gave an input which is itself a shape.
    pub(crate) fn values(&self, index: usize) -> Option<&[usize]> {
        match &self.given[index] {
            Some(Given::Values(values)) => Some(values),
            _ => None,
        }
    }
}

fn named_axes(input: &ValueInfo) -> impl Iterator<Item = (usize, &str)> {
    input.shape.iter().flatten().enumerate().filter_map(|(axis, dim)| match dim {
        Dim::Named(name) => Some((axis, &**name)),
        _ => None,
    })
}

pub(super) fn parse_size(text: &str) -> Result<usize> {
    text.parse()
        .map_err(|_| Error::Argument(format!("{text:?} is not a size; give a whole number, 0 or more")))
}

/// The message for a model that failed on shapes that were partly assumed.
pub(crate) fn blame_assumed_sizes(message: &str) -> String {
    format!("{message} (open axes were set to 1; give their sizes with --shape)")
}
