use ingot_graph::{Constant, Error, Result};

use crate::proto::AttributeProto;
use crate::proto::attribute_proto::AttributeType;
use crate::read::Weights;

/// A node's attributes, by name.
pub type Attributes = Vec<(&'static str, Attribute)>;

/// An attribute's value.
pub enum Attribute {
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Floats(Vec<f32>),
    Text(String),
    Tensor(Constant),
}

impl Attribute {
    pub fn read(proto: &AttributeProto, weights: &mut Weights) -> Result<Self> {
        Ok(match (proto.r#type(), &proto.t) {
            (AttributeType::Int, _) => Self::Int(proto.i()),
            (AttributeType::Ints, _) => Self::Ints(proto.ints.clone()),
            (AttributeType::Float, _) => Self::Float(proto.f()),
            (AttributeType::Floats, _) => Self::Floats(proto.floats.clone()),
            (AttributeType::String, _) => Self::Text(String::from_utf8_lossy(proto.s()).into_owned()),
            (AttributeType::Tensor, Some(tensor)) => Self::Tensor(weights.constant(tensor)?),
            _ => return Err(Error::Invalid(format!("attribute {:?} has the wrong type", proto.name()))),
        })
    }
}
