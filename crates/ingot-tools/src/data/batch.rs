//! Gathers samples along the first axis.

use ingot::{Dim, Error, Result, Shape, Tensor, TensorType, ValueInfo};

use super::{InputOrigin, Member, Sample, Shapes, no_effect};

/// The name of a batch axis that has none, or that is fixed but is opened to take one sample at a time.
const BATCH: &str = "batch axis";

/// Which inputs have a batch axis, and how samples are gathered along it.
pub(super) struct Batching {
    /// By input. The others must be equal among the samples of a batch.
    pub(super) has_axis: Vec<bool>,
    /// The rows of a full batch, if samples are gathered.
    pub(super) size: Option<usize>,
    /// Whether a batch that is not full must be padded.
    pub(super) fixed: bool,
    /// The axis's name.
    pub(super) axis: String,
    /// The axis as the model declares it.
    pub(super) declared: Option<Dim>,
    /// The input whose first axis counts a sample's rows.
    lead: Option<usize>,
}

impl Batching {
    /// The batch is the first axis of the first input that has two or more, or else an open one of any input.
    pub(super) fn new(inputs: &[ValueInfo], shapes: &Shapes, asked: Option<usize>) -> Result<Self> {
        let dims: Vec<_> =
            (0..inputs.len()).map(|index| shapes.narrowed(index).shape.unwrap_or_default()).collect();
        let is_open = |dims: &Vec<Dim>| dims.first().is_some_and(|dim| dim.size().is_none());
        let lead = dims.iter().position(|dims| dims.len() > 1).or_else(|| dims.iter().position(is_open));
        let first = lead.map(|lead| &dims[lead][0]);
        let fixed = first.and_then(Dim::size);
        match (asked, first, fixed) {
            (Some(0), ..) => return Err(Error::Argument("--batch must be at least 1".into())),
            (Some(_), None, _) => return Err(no_effect("--batch", "no input has a batch axis")),
            (Some(asked), _, Some(fixed)) if asked != fixed => {
                return Err(Error::Argument(format!("--batch {asked}: the batch is fixed at {fixed}")));
            }
            _ => {}
        }
        // A size from `--shape` does not make a batch axis of one that the model fixes at the same size.
        let declared = |index: usize| inputs[index].shape.as_ref()?.first()?.size();
        let has_axis = |(index, dims): (usize, &Vec<Dim>)| {
            lead.is_some_and(|lead| declared(index) == declared(lead))
                && dims.first().is_some_and(|dim| dim.size() == fixed)
                && shapes.values(index).is_none()
        };
        Ok(Self {
            has_axis: dims.iter().enumerate().map(has_axis).collect(),
            size: asked.or(fixed.filter(|&size| size > 1)),
            fixed: fixed.is_some(),
            axis: if let Some(Dim::Named(name)) = first { name.clone() } else { BATCH.into() },
            declared: lead
                .map(|lead| inputs[lead].shape.iter().flatten().next().cloned().unwrap_or(Dim::Unknown)),
            lead,
        })
    }

    /// The shapes of one sample, whose rows are open where samples are gathered.
    pub(super) fn of_one_sample(&self, shapes: &Shapes) -> Shapes {
        let mut shapes = shapes.clone();
        for index in (0..self.has_axis.len()).filter(|&index| self.gathers(index)) {
            shapes.rename_first_axis(index, &self.axis);
        }
        shapes
    }

    /// Whether an input's samples are put one after another.
    pub(super) fn gathers(&self, index: usize) -> bool {
        self.size.is_some() && self.has_axis[index]
    }

    /// The shape of a full batch of such samples. It is unchanged if they cannot add up to one.
    pub(super) fn full_shape(&self, index: usize, shape: &Shape) -> Shape {
        match (self.size, shape.first()) {
            (Some(size), Some(&rows)) if self.gathers(index) && size.is_multiple_of(rows) => {
                shape.with_dim(0, size)
            }
            _ => shape.clone(),
        }
    }

    /// The rows of a sample.
    pub(super) fn rows(&self, tensors: &[Tensor]) -> usize {
        self.lead.and_then(|lead| tensors[lead].shape().first().copied()).unwrap_or(1)
    }

    /// Whether a batch is full.
    pub(super) fn is_full(&self, batch: &[Sample]) -> bool {
        !batch.is_empty() && self.size.is_none_or(|size| batch.len() * batch[0].rows() >= size)
    }

    /// Whether a sample can join a batch that is not full.
    pub(super) fn admits(&self, batch: &[Sample], sample: &Sample) -> bool {
        let alike = |(index, (first, next)): (usize, (&Tensor, &Tensor))| {
            if self.has_axis[index] { first.ty() == next.ty() } else { first == next }
        };
        batch.first().is_none_or(|first| first.tensors.iter().zip(&sample.tensors).enumerate().all(alike))
    }

    /// Joins samples that the batch admitted. A fixed batch is filled up with the last of them.
    pub(super) fn join(&self, mut batch: Vec<Sample>) -> Result<Sample> {
        let (count, rows) = (batch.len(), batch[0].rows());
        let size = self.size.filter(|_| self.fixed).unwrap_or(count * rows);
        if size == rows {
            return Ok(batch.swap_remove(0));
        }
        let padding = size - count * rows;
        let (mut tensors, mut origins) = (Vec::new(), Vec::new());
        for (index, origin) in batch[0].origins.iter().enumerate() {
            let (mut tensor, mut source) = (batch[0].tensors[index].clone(), origin.source.clone());
            if self.has_axis[index] {
                tensor = stack(size / rows, |place| &batch[place.min(count - 1)].tensors[index])?;
                source += &if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
                source += if padding > 0 { ", padded" } else { "" };
            }
            origins.push(InputOrigin { shape: tensor.shape().to_vec(), source, ..origin.clone() });
            tensors.push(tensor);
        }
        let member =
            |(place, member): (usize, Member)| Member { rows: place * rows..(place + 1) * rows, ..member };
        let members = batch.into_iter().flat_map(|sample| sample.members).enumerate().map(member).collect();
        Ok(Sample { tensors, origins, members, padding, batch: self.declared.clone() })
    }
}

/// `count` tensors of one type, one after another along their first axis.
pub(super) fn stack<'a>(count: usize, part: impl Fn(usize) -> &'a Tensor) -> Result<Tensor> {
    let first = part(0);
    let shape = first.shape().with_dim(0, first.shape()[0].saturating_mul(count));
    let mut stacked = Tensor::zeros(TensorType::new(first.dtype(), shape))?;
    for (place, bytes) in stacked.bytes_mut().chunks_exact_mut(first.bytes().len().max(1)).enumerate() {
        bytes.copy_from_slice(part(place).bytes());
    }
    Ok(stacked)
}
