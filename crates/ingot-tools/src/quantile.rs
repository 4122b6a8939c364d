//! Quantiles, as numpy has them.

/// The value that `share` of `values` lie below, interpolated between its two neighbours; 0 if there are none.
pub(crate) fn quantile(values: &mut [f64], share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    let rank = share * last as f64;
    let (_, &mut low, above) = values.select_nth_unstable_by(rank as usize, f64::total_cmp);
    match above.iter().copied().reduce(f64::min) {
        Some(high) if high > low && rank.fract() > 0.0 => low + (high - low) * rank.fract(),
        _ => low,
    }
}
