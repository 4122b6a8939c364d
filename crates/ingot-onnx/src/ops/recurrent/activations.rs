//! The activation functions that a recurrent layer names in its attributes.

use ingot_graph::{Float, Graph, Result, UnaryOp, Value, ensure};

use super::{Cell, DIRECTION, directions};
use crate::ops::{Compose, NEWEST_OPSET, Node, Operator, unsupported};
use crate::plan::Attribute;

/// The functions of one direction.
pub struct Activations {
    functions: Vec<Activation>,
    clip: Option<f32>,
}

#[derive(Clone)]
struct Activation {
    name: &'static str,
    parameters: Vec<(&'static str, Attribute)>,
}

/// Each function, with the defaults of the parameters that it takes.
const FUNCTIONS: &[(&str, &[f32])] = &[
    ("Affine", &[1.0, 0.0]),
    ("Elu", &[1.0]),
    ("HardSigmoid", &[0.2, 0.5]),
    ("LeakyRelu", &[0.01]),
    ("Relu", &[]),
    ("ScaledTanh", &[1.0, 1.0]),
    ("Sigmoid", &[]),
    ("Softplus", &[]),
    ("Softsign", &[]),
    ("Tanh", &[]),
    ("ThresholdedRelu", &[1.0]),
];

impl Activations {
    pub fn read(node: &Node, cell: Cell) -> Result<Self> {
        let defaults: &[_] = match cell {
            Cell::Plain => &["Tanh"],
            Cell::Gru => &["Sigmoid", "Tanh"],
            Cell::Lstm => &["Sigmoid", "Tanh", "Tanh"],
        };
        let needed = defaults.len() * directions(node)?;
        let names: Vec<&str> = match node.get::<&[String]>("activations")? {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => defaults.iter().copied().cycle().take(needed).collect(),
        };
        ensure!(names.len() >= needed, "it lists {} activations, not {needed}", names.len());
        // Each function that has parameters takes the next ones of the lists.
        let listed = |name| node.get_or::<&[f32]>(name, &[]).map(<[f32]>::iter);
        let mut lists = [("alpha", listed("activation_alpha")?), ("beta", listed("activation_beta")?)];
        let mut all = Vec::new();
        for name in names {
            let Some(&(name, defaults)) =
                FUNCTIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
            else {
                return unsupported(format_args!("the activation {name:?}"));
            };
            let parameters = lists.iter_mut().zip(defaults);
            let parameters = parameters
                .map(|((key, list), default)| (*key, Attribute::Float(*list.next().unwrap_or(default))));
            all.push(Activation { name, parameters: parameters.collect() });
        }
        let first = node.require::<i64>(DIRECTION)? as usize * defaults.len();
        let clip = node.get::<f32>("clip")?;
        ensure!(clip.is_none_or(|clip| clip > 0.0), "clip must be positive");
        Ok(Self { functions: all[first..][..defaults.len()].to_vec(), clip })
    }

    /// The `index`th function of `x`, which is clipped first.
    pub fn gate(&self, g: &mut Graph, index: usize, x: Value) -> Result<Value> {
        let x = self.clip.map_or(Ok(x), |clip| g.unary(UnaryOp::Clamp(Float(-clip), Float(clip)), x))?;
        self.apply(g, index, x)
    }

    /// The `index`th function of `x`.
    pub fn apply(&self, g: &mut Graph, index: usize, x: Value) -> Result<Value> {
        self.functions[index].apply(g, x)
    }
}

impl Activation {
    fn apply(&self, g: &mut Graph, x: Value) -> Result<Value> {
        let node = Node { inputs: &[Some(x)], ..Node::new(&self.parameters, NEWEST_OPSET, 1) };
        if let Some(operator) = Operator::named(self.name) {
            return Ok(operator.lower(g, node)?[0]);
        }
        let (alpha, beta): (f32, f32) = (node.require("alpha")?, node.require("beta")?);
        if self.name == "Affine" {
            return g.scale_and_shift(x, alpha.into(), beta.into());
        }
        let y = g.scale(x, beta).and_then(|x| g.unary(UnaryOp::Tanh, x))?;
        g.scale(y, alpha)
    }
}
