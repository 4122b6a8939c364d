//! The text form of graphs, for people and for tests.

use std::fmt::{self, Display, Formatter};

use crate::{Constant, Graph, Op, Recipe, UnaryOp, Value, WindowAxis};

/// Recipes are shown to this depth.
const RECIPE_DEPTH: usize = 6;

impl Op {
    /// The operator's name, without its parameters.
    pub fn name(&self) -> String {
        let debug = match self {
            Self::Constant(_) => "Const".to_owned(),
            Self::Unary(op) => format!("{op:?}"),
            Self::Binary(op) => format!("{op:?}"),
            Self::Compare(op) => format!("{op:?}"),
            Self::Reduce(op, _) => format!("Reduce{op:?}"),
            Self::ArgReduce(extreme, _) => format!("Arg{extreme:?}"),
            Self::Pool(op, _) => format!("{op:?}Pool"),
            Self::MatMul => "Matmul".to_owned(),
            _ => format!("{self:?}"),
        };
        let mut name = String::new();
        for letter in debug.chars().take_while(char::is_ascii_alphanumeric) {
            if letter.is_ascii_uppercase() && !name.is_empty() {
                name.push('_');
            }
            name.push(letter.to_ascii_lowercase());
        }
        name
    }
}

/// The name, and the parameters that the result's type does not show.
impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        match self {
            Self::Input { index, .. } => write!(f, " {index}"),
            Self::Constant(constant) => write!(f, " {constant}"),
            Self::Unary(UnaryOp::Clamp(low, high)) => write!(f, "<{low:?}, {high:?}>"),
            Self::Unary(UnaryOp::LeakyRelu(slope)) => write!(f, "<{slope:?}>"),
            Self::Reduce(_, axes) | Self::Transpose(axes) => write!(f, "<{}>", list(axes)),
            Self::ArgReduce(_, axis)
            | Self::CumSum(axis)
            | Self::Concat(axis)
            | Self::Gather(axis)
            | Self::GatherElements(axis)
            | Self::ScatterElements(axis, None)
            | Self::Softmax(axis) => write!(f, "<{axis}>"),
            Self::ArgSort(first, axis) => write!(f, "<{axis}, {first:?}>"),
            Self::ScatterElements(axis, Some(op)) => write!(f, "<{axis}, {op:?}>"),
            Self::Slice(parts) => {
                write!(f, "<{}>", list(parts.iter().map(|part| format!("{}:{}", part.start, part.step))))
            }
            Self::Pad(mode, pads) => write!(f, "<{mode:?}, {pads:?}>"),
            Self::Conv { window, groups } | Self::ConvTranspose { window, groups, .. } => {
                write!(f, "<{}, groups {groups}>", list(window))
            }
            Self::Pool(_, window) => write!(f, "<{}>", list(window)),
            Self::Resize(interpolation, axes) => {
                let axes =
                    axes.iter().map(|axis| axis.map_or("-".into(), |axis| format!("{:?}", axis.coordinates)));
                write!(f, "<{interpolation:?}, {}>", list(axes))
            }
            Self::Normalize { axes, epsilon, centre } => {
                write!(f, "<{}, epsilon {epsilon:?}{}>", list(axes), if *centre { "" } else { ", rms" })
            }
            Self::Attention { scale, zero_nan_weights } => {
                write!(f, "<scale {scale:?}{}>", if *zero_nan_weights { ", NaN as 0" } else { "" })
            }
            _ => Ok(()),
        }
    }
}

/// The kernel size, then stride, dilation and pads where they are not the defaults: `3 s2 p1+1`.
impl Display for WindowAxis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kernel)?;
        for (letter, step) in [('s', self.stride), ('d', self.dilation)] {
            if step != 1 {
                write!(f, " {letter}{step}")?;
            }
        }
        if self.pad == [0, 0] { Ok(()) } else { write!(f, " p{}+{}", self.pad[0], self.pad[1]) }
    }
}

impl Display for Constant {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&recipe(self, RECIPE_DEPTH))
    }
}

fn recipe(constant: &Constant, depth: usize) -> String {
    match constant.recipe() {
        Recipe::Literal(tensor) if tensor.shape().elements() == 1 => {
            list(tensor.view().to_f64().map(|x| x as f32))
        }
        Recipe::Literal(tensor) if tensor.shape().elements() <= 4 => {
            format!("[{}]", list(tensor.view().to_f64().map(|x| x as f32)))
        }
        Recipe::Literal(tensor) => format!("literal{}", tensor.shape()),
        Recipe::Source(_) => format!("weight{}", constant.ty().shape),
        Recipe::Derived(..) if depth == 0 => "…".into(),
        Recipe::Derived(op, operands) => {
            format!("{op}({})", list(operands.iter().map(|operand| recipe(operand, depth - 1))))
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.index())
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (value, node) in self.nodes() {
            let gap = if node.operands.is_empty() { "" } else { " " };
            writeln!(f, "{value} = {}{gap}{} : {}", node.op, list(&node.operands), node.ty)?;
        }
        write!(f, "return {}", list(self.outputs()))
    }
}

fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
