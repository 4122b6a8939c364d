use std::sync::Arc;

use ingot_graph::{Constant, Datum, Error, Result, Strings, ensure};
use ingot_tensor::Tensor;

use super::Known;
use crate::proto::attribute_proto::AttributeType;
use crate::proto::tensor_proto::DataType;
use crate::proto::{AttributeProto, TensorProto};
use crate::read::Weights;

/// A node's attributes, by name.
pub type Attributes = Vec<(&'static str, Attribute)>;

/// An attribute's value.
#[derive(Clone)]
pub enum Attribute {
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Floats(Vec<f32>),
    Text(String),
    Texts(Vec<String>),
    Tensor(Constant),
    Strings(Arc<Strings>),
}

impl Attribute {
    /// An attribute that is not a tensor.
    pub fn read(proto: &AttributeProto) -> Result<Self> {
        Ok(match proto.r#type() {
            AttributeType::Int => Self::Int(proto.i()),
            AttributeType::Ints => Self::Ints(proto.ints.clone()),
            AttributeType::Float => Self::Float(proto.f()),
            AttributeType::Floats => Self::Floats(proto.floats.clone()),
            AttributeType::String => Self::Text(String::from_utf8_lossy(proto.s()).into_owned()),
            AttributeType::Strings => Self::Texts(texts(&proto.strings)?),
            _ => return Err(Error::Invalid(format!("attribute {:?} has the wrong type", proto.name()))),
        })
    }

    /// A tensor that the model stores, of numbers or of strings.
    pub fn stored(proto: &TensorProto, weights: &mut Weights) -> Result<Self> {
        if proto.data_type() != DataType::String as i32 {
            return weights.constant(proto).map(Self::Tensor);
        }
        let shape = crate::ops::sizes(&proto.dims, "its shape")?;
        ensure!(shape.len() <= crate::MAX_RANK, "it has too many axes");
        Ok(Self::Strings(Strings::new(shape, texts(&proto.string_data)?)?.into()))
    }
}

/// The value of a `Constant` node.
pub fn constant(attributes: &[(&str, Attribute)]) -> Result<Known> {
    let [(_, value)] = attributes else {
        return Err(Error::Invalid("it must have exactly one value".into()));
    };
    Ok(Known::from(match value {
        Attribute::Tensor(constant) => return Ok(Known::Tensor(constant.clone())),
        Attribute::Int(value) => Tensor::scalar(*value).into(),
        Attribute::Ints(values) => Tensor::vector(values).into(),
        Attribute::Float(value) => Tensor::scalar(*value).into(),
        Attribute::Floats(values) => Tensor::vector(values).into(),
        Attribute::Text(text) => Strings::new([], vec![text.clone()])?.into(),
        Attribute::Texts(texts) => Strings::new([texts.len()], texts.clone())?.into(),
        Attribute::Strings(strings) => Datum::Strings(strings.clone()),
    }))
}

fn texts(encoded: &[impl AsRef<[u8]>]) -> Result<Vec<String>> {
    let decode = |bytes: &[u8]| str::from_utf8(bytes).map(str::to_owned);
    let texts: Result<_, _> = encoded.iter().map(|bytes| decode(bytes.as_ref())).collect();
    texts.map_err(|_| Error::Invalid("a string is not UTF-8".into()))
}
