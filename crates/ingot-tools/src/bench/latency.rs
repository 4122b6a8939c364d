//! Times, and their distribution.

use std::time::{Duration, Instant};

use ingot::Result;
use serde::Serialize;

use crate::quantile::quantile;

/// The distribution of a time. Percentiles are interpolated, as numpy's are.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Latency {
    /// The shortest.
    pub min: f64,
    /// The 50th percentile.
    pub median: f64,
    /// The arithmetic mean.
    pub mean: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The longest.
    pub max: f64,
}

impl Latency {
    /// `times` must not be empty.
    pub(crate) fn of(mut times: Vec<f64>) -> Self {
        let mean = times.iter().sum::<f64>() / times.len() as f64;
        let mut at = |share| quantile(&mut times, share);
        Self { min: at(0.0), median: at(0.5), mean, p90: at(0.9), p99: at(0.99), max: at(1.0) }
    }
}

pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub(super) fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, milliseconds(start.elapsed())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_those_of_numpy() {
        // numpy.percentile([400, 100, 1100, 200, 0, 300], [0, 50, 90, 99, 100])
        let Latency { min, median, mean, p90, p99, max } =
            Latency::of(vec![400.0, 100.0, 1100.0, 200.0, 0.0, 300.0]);
        assert_eq!([min, median, p90, p99.round(), max, mean], [0.0, 250.0, 750.0, 1065.0, 1100.0, 350.0]);
        assert_eq!(Latency::of(vec![3.0]).p99, 3.0);
    }
}
