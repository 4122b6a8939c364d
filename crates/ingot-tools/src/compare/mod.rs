//! Checks a model's results against another engine's, another model's, or saved ones.

mod check;
mod difference;
mod errors;
mod report;

pub use self::check::{Check, CheckOptions, Criterion, Statistic};
pub use self::difference::{Difference, Element, Remedy};
pub use self::errors::Bin;
pub use self::report::{Cause, CompareReport, Culprit, Layer, LayerError, LayerReport, OutputReport};
