//! Results as pages of HTML. A page is one file, which loads nothing else.

mod bench;
mod chart;
mod compare;
mod latency;
mod layers;
mod parts;
mod profile;
mod units;

pub use self::bench::bench_page;
pub use self::compare::compare_page;
pub use self::units::{counted, error, tensor_type};
