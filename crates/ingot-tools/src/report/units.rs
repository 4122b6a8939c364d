//! Figures with their units.

/// The unit that suits a time in milliseconds: its size, and its symbol.
pub(super) fn time_unit(ms: f64) -> (f64, &'static str) {
    [(1e3, "s"), (1.0, "ms")].into_iter().find(|unit| ms >= unit.0).unwrap_or((1e-3, "µs"))
}

/// The same for a number of bytes.
pub(super) fn size_unit(bytes: f64) -> (f64, &'static str) {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    units
        .map(|(size, symbol)| (f64::from(size), symbol))
        .into_iter()
        .find(|unit| bytes >= unit.0)
        .unwrap_or((1.0, "B"))
}

pub(super) fn time(ms: f64) -> String {
    let (unit, symbol) = time_unit(ms);
    format!("{} {symbol}", figure(ms / unit))
}

pub(super) fn size(bytes: usize) -> String {
    bytesize::ByteSize(bytes as u64).to_string()
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// A number to three digits or so.
pub(super) fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        100.0..1e7 => format!("{value:.0}"),
        size @ 0.01..100.0 => format!("{value:.*}", (2.0 - size.log10().floor()) as usize),
        _ => format!("{value:.2e}"),
    }
}

/// An error, in a form that lines up with those of other sizes.
pub fn error(value: f64) -> String {
    if value == 0.0 { "0".into() } else { format!("{value:.2e}") }
}

/// A type such as `float32[1, 10]`.
pub fn tensor_type(dtype: &str, shape: &[usize]) -> String {
    format!("{dtype}{shape:?}")
}

/// A count with its noun, such as `1 thread` or `2 threads`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
