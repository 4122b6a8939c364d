//! `--input-transform`: arithmetic on a whole array, written as for numpy.
//!
//! The parser is Ingot's own because expression libraries bind a minus sign tighter than a power, unlike Python.

use std::str::FromStr;

use ingot::{Error, Result, TensorView};

/// This bounds the depth of recursion.
const LONGEST: usize = 400;

/// A whole array, or one number that stands for each element.
type Values = Vec<f64>;
type Function = fn(&[Values]) -> Values;

/// Each function's name, its number of arguments, and its meaning.
const FUNCTIONS: &[(&str, usize, Function)] = &[
    ("abs", 1, |x| each(&x[0], f64::abs)),
    ("ceil", 1, |x| each(&x[0], f64::ceil)),
    ("clip", 3, |x| pairs(&pairs(&x[0], &x[1], maximum), &x[2], minimum)),
    ("exp", 1, |x| each(&x[0], f64::exp)),
    ("floor", 1, |x| each(&x[0], f64::floor)),
    ("log", 1, |x| each(&x[0], f64::ln)),
    ("max", 1, |x| vec![x[0].iter().copied().fold(f64::NEG_INFINITY, maximum)]),
    ("maximum", 2, |x| pairs(&x[0], &x[1], maximum)),
    ("mean", 1, |x| vec![mean(&x[0])]),
    ("min", 1, |x| vec![x[0].iter().copied().fold(f64::INFINITY, minimum)]),
    ("minimum", 2, |x| pairs(&x[0], &x[1], minimum)),
    ("round", 1, |x| each(&x[0], f64::round_ties_even)),
    ("sqrt", 1, |x| each(&x[0], f64::sqrt)),
    ("std", 1, |x| vec![variance(&x[0]).sqrt()]),
    ("sum", 1, |x| vec![x[0].iter().sum()]),
    ("tanh", 1, |x| each(&x[0], f64::tanh)),
    ("var", 1, |x| vec![variance(&x[0])]),
];

/// An expression in `data`, such as `(data - 127.5) / 128` or `data / np.std(data)`.
pub(super) enum Transform {
    Data,
    Number(f64),
    Call(Function, Vec<Transform>),
}

impl Transform {
    /// The value for each element, computed in float64. Making NaN or infinity of finite data is an error.
    pub(super) fn apply(&self, data: TensorView<'_>) -> Result<Values> {
        let data: Values = data.to_f64().collect();
        let values = pairs(&data, &self.evaluate(&data), |_, value| value);
        match values.iter().find(|value| !value.is_finite()) {
            Some(value) if data.iter().all(|value| value.is_finite()) => {
                Err(Error::Argument(format!("--input-transform gives {value}")))
            }
            _ => Ok(values),
        }
    }

    fn evaluate(&self, data: &Values) -> Values {
        match self {
            Self::Data => data.clone(),
            Self::Number(value) => vec![*value],
            Self::Call(function, operands) => {
                function(&operands.iter().map(|operand| operand.evaluate(data)).collect::<Vec<_>>())
            }
        }
    }
}

impl FromStr for Transform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > LONGEST {
            return Err(Error::Argument(format!("an expression has at most {LONGEST} characters")));
        }
        let mut parser = Parser(text.trim_start());
        let transform = parser.sum()?;
        if parser.0.is_empty() { Ok(transform) } else { Err(parser.expected("+, -, *, / or **")) }
    }
}

/// The text that is left, which never starts with a space. There is a method for each of Python's precedences.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn sum(&mut self) -> Result<Transform> {
        self.chain(
            Self::product,
            [("+", |x| pairs(&x[0], &x[1], |a, b| a + b)), ("-", |x| pairs(&x[0], &x[1], |a, b| a - b))],
        )
    }

    fn product(&mut self) -> Result<Transform> {
        self.chain(
            Self::signed,
            [("*", |x| pairs(&x[0], &x[1], |a, b| a * b)), ("/", |x| pairs(&x[0], &x[1], |a, b| a / b))],
        )
    }

    fn chain(
        &mut self,
        operand: fn(&mut Self) -> Result<Transform>,
        operators: [(&str, Function); 2],
    ) -> Result<Transform> {
        let mut left = operand(self)?;
        while let Some(&(_, function)) = operators.iter().find(|(symbol, _)| self.take(symbol)) {
            left = Transform::Call(function, vec![left, operand(self)?]);
        }
        Ok(left)
    }

    fn signed(&mut self) -> Result<Transform> {
        if self.take("-") {
            return Ok(Transform::Call(|x| each(&x[0], |a| -a), vec![self.signed()?]));
        }
        let mut base = self.atom()?;
        while self.take(".") {
            base = self.call(vec![base])?;
        }
        if self.take("**") {
            return Ok(Transform::Call(|x| pairs(&x[0], &x[1], f64::powf), vec![base, self.signed()?]));
        }
        Ok(base)
    }

    fn atom(&mut self) -> Result<Transform> {
        if self.take("(") {
            let inner = self.sum()?;
            return self.require(")").map(|()| inner);
        }
        if self.0.starts_with(|letter: char| letter.is_ascii_digit() || letter == '.') {
            let number = |end| Some((end, self.0.get(..end)?.parse().ok()?));
            let (end, value) =
                (1..=self.0.len()).rev().find_map(number).ok_or_else(|| self.expected("a number"))?;
            self.0 = self.0[end..].trim_start();
            return Ok(Transform::Number(value));
        }
        if self.take("data") {
            return Ok(Transform::Data);
        }
        let _ = self.take("np.") || self.take("numpy.");
        self.call(Vec::new())
    }

    /// A function's name and arguments. A method has its first operand already.
    fn call(&mut self, mut operands: Vec<Transform>) -> Result<Transform> {
        let word: &'a str = self.0.split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default();
        let Some(&(_, count, function)) = FUNCTIONS.iter().find(|(name, ..)| *name == word) else {
            let names: Vec<_> = FUNCTIONS.iter().map(|&(name, ..)| name).collect();
            return Err(self.expected(&format!("data, a number or a function ({})", names.join(", "))));
        };
        self.require(word)?;
        self.require("(")?;
        for place in 0..count - operands.len() {
            self.require(if place == 0 { "" } else { "," })?;
            operands.push(self.sum()?);
        }
        self.require(")").map(|()| Transform::Call(function, operands))
    }

    fn take(&mut self, token: &str) -> bool {
        self.0.strip_prefix(token).map(|rest| self.0 = rest.trim_start()).is_some()
    }

    fn require(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.expected(&format!("{token:?}"))) }
    }

    fn expected(&self, what: &str) -> Error {
        let place = if self.0.is_empty() { "the end".into() } else { format!("{:?}", self.0) };
        Error::Argument(format!("expected {what} at {place}"))
    }
}

fn each(values: &[f64], function: impl Fn(f64) -> f64) -> Values {
    values.iter().copied().map(function).collect()
}

fn pairs(left: &[f64], right: &[f64], function: impl Fn(f64, f64) -> f64) -> Values {
    match (left, right) {
        (&[left], _) => each(right, |right| function(left, right)),
        (_, &[right]) => each(left, |left| function(left, right)),
        _ => left.iter().zip(right).map(|(&left, &right)| function(left, right)).collect(),
    }
}

/// Keeps NaN, as numpy does and `f64::max` does not.
fn maximum(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

fn minimum(a: f64, b: f64) -> f64 {
    -maximum(-a, -b)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn variance(values: &[f64]) -> f64 {
    let centre = mean(values);
    mean(&each(values, |value| (value - centre).powi(2)))
}
