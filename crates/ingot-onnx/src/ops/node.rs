//! What a lowering reads: a node's inputs and attributes, checked.

use std::sync::Arc;

use ingot_graph::{Axes, Constant, Error, Result, Strings, Value, ensure};
use ingot_tensor::{DType, Shape, Tensor};
use smallvec::SmallVec;

use super::unsupported;
use crate::plan::Attribute;
use crate::read::dtype;

/// A short list of integers, such as a shape or axes.
pub type Ints = SmallVec<[i64; 8]>;

/// A node that is being lowered.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub inputs: &'a [Option<Value>],
    /// The values of those deciding inputs that are given, by index.
    pub decided: &'a [(usize, Arc<Tensor>)],
    pub attributes: &'a [(&'static str, Attribute)],
    pub opset: i64,
    /// How many outputs the node lists.
    pub outputs: usize,
}

/// A type that an attribute can be read as.
pub trait FromAttribute<'a>: Sized {
    const DESCRIPTION: &'static str;

    fn from_attribute(attribute: &'a Attribute) -> Option<Self>;
}

macro_rules! attribute_types {
    ($($type:ty, $description:literal, $pattern:pat => $value:expr;)*) => {$(
        impl<'a> FromAttribute<'a> for $type {
            const DESCRIPTION: &'static str = $description;

            fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
                if let $pattern = attribute { $value } else { None }
            }
        }
    )*};
}

attribute_types! {
    i64, "an integer", Attribute::Int(value) => Some(*value);
    usize, "a positive integer", Attribute::Int(value @ 1..) => usize::try_from(*value).ok();
    bool, "0 or 1", Attribute::Int(value) => Some(*value != 0);
    f32, "a float", Attribute::Float(value) => Some(*value);
    &'a [i64], "a list of integers", Attribute::Ints(values) => Some(values);
    &'a [f32], "a list of floats", Attribute::Floats(values) => Some(values);
    &'a str, "a string", Attribute::Text(text) => Some(text);
    &'a [String], "a list of strings", Attribute::Texts(texts) => Some(texts);
    &'a Strings, "a tensor of strings", Attribute::Strings(strings) => Some(strings);
    &'a Constant, "a tensor", Attribute::Tensor(constant) => Some(constant);
}

impl<'a> Node<'a> {
    /// A node whose inputs are yet to be given.
    pub fn new(attributes: &'a [(&'static str, Attribute)], opset: i64, outputs: usize) -> Self {
        Self { inputs: &[], decided: &[], attributes, opset, outputs }
    }

    pub fn optional(&self, index: usize) -> Option<Value> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<Value> {
        self.optional(index).ok_or_else(|| missing(index))
    }

    /// All the inputs of an operator that takes one or more.
    pub fn variadic(&self) -> Result<SmallVec<[Value; 4]>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// The value of a deciding input, if it is given.
    pub fn tensor(&self, index: usize) -> Option<&'a Tensor> {
        self.decided.iter().find(|(other, _)| *other == index).map(|(_, tensor)| &**tensor)
    }

    /// The value of a deciding input that holds one number.
    pub fn number(&self, index: usize) -> Result<f64> {
        let tensor = self.tensor(index).ok_or_else(|| missing(index))?;
        let value = tensor.view().to_f64().next().filter(|_| tensor.shape().elements() == 1);
        value.ok_or_else(|| Error::Invalid(format!("input {index} must hold one value, not {}", tensor.ty())))
    }

    /// The value of a deciding input that holds one integer.
    pub fn integer(&self, index: usize) -> Result<i64> {
        self.number(index)?;
        Ok(self.list(index, "")?[0])
    }

    /// The integers in a deciding input or else in the attribute `name`, where older opsets have them.
    pub fn optional_list(&self, index: usize, name: &str) -> Result<Option<Ints>> {
        let attribute = self.get::<&[i64]>(name)?;
        let Some(tensor) = self.tensor(index) else { return Ok(attribute.map(Ints::from)) };
        ensure!(attribute.is_none(), "{name} is given both as an attribute and as an input");
        ensure!(tensor.dtype().is_integer(), "input {index} must hold integers, not {}", tensor.dtype());
        Ok(Some(match tensor.as_slice::<i64>() {
            Ok(values) => values.into(),
            Err(_) => tensor.view().to_f64().map(|value| value as i64).collect(),
        }))
    }

    /// As [`Self::optional_list`], for a list that must be given.
    pub fn list(&self, index: usize, name: &str) -> Result<Ints> {
        self.optional_list(index, name)?
            .ok_or_else(|| Error::Invalid(format!("the list {name:?} is missing")))
    }

    /// An attribute, if it is given.
    pub fn get<T: FromAttribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let wrong = || Error::Invalid(format!("attribute {name:?} must be {}", T::DESCRIPTION));
        let found = self.attributes.iter().find(|(other, _)| *other == name);
        found.map(|(_, attribute)| T::from_attribute(attribute).ok_or_else(wrong)).transpose()
    }

    /// An attribute, or its default.
    pub fn get_or<T: FromAttribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    /// An attribute that has no default.
    pub fn require<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| Error::Invalid(format!("attribute {name:?} is missing")))
    }

    /// The meaning of a string attribute. The first option is the default.
    pub fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<T> {
        let given = self.get_or(name, options[0].0)?;
        match options.iter().find(|(option, _)| *option == given) {
            Some(&(_, meaning)) => Ok(meaning),
            None => unsupported(format_args!("{name} {given:?}")),
        }
    }

    /// The element type that an attribute names, if it is given.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        match self.get(name)?.map(dtype).transpose() {
            Err(Error::Unsupported(feature)) => unsupported(feature),
            dtype => dtype,
        }
    }

    /// The attribute `axis` of a tensor with `rank` axes.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis(self.get_or("axis", default)?, rank)
    }
}

pub fn missing(index: usize) -> Error {
    Error::Invalid(format!("input {index} is missing"))
}

/// An axis that counts from the end if it is negative.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let found =
        usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank);
    found.ok_or_else(|| Error::Invalid(format!("a tensor of rank {rank} has no axis {axis}")))
}

/// Distinct axes, in the order given.
pub fn axes(list: &[i64], rank: usize) -> Result<Axes> {
    let axes: Axes = list.iter().map(|&each| axis(each, rank)).collect::<Result<_>>()?;
    ensure!(ascending(axes.clone()).len() == axes.len(), "the axes {list:?} repeat");
    Ok(axes)
}

/// Axes in order, each once.
pub fn ascending(mut axes: Axes) -> Axes {
    axes.sort_unstable();
    axes.dedup();
    axes
}

/// Sizes, which cannot be negative.
pub fn sizes(list: &[i64], name: &str) -> Result<Shape> {
    ensure!(list.iter().all(|&size| size >= 0), "{name} {list:?} must not be negative");
    Ok(list.iter().map(|&size| size as usize).collect())
}
