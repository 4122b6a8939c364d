//! Axes and the frame of a chart, as SVG.

use maud::{Markup, html};

/// The size of a drawing, in its own units. The page scales it.
const WIDTH: f64 = 1080.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 28.0;
const TOP: f64 = 22.0;
/// The room for the labels of the horizontal axis.
const BELOW: f64 = 44.0;

/// More marks than this would be thinner than three pixels.
const MOST_MARKS: usize = 300;

/// A range of values, and the round ones in it.
pub(super) struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From `low` to `high` evenly, with ticks at round multiples of `unit` that are shown in it.
    pub(super) fn linear(low: f64, high: f64, (unit, symbol): (f64, &str)) -> Self {
        let high = if high > low { high } else { low + unit };
        let least = (high - low) / unit / 7.0;
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|step| step * power >= least).unwrap_or(10.0) * power;
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let tick = |count: i64| {
            let value = count as f64 * step;
            (value * unit, format!("{value:.decimals$} {symbol}"))
        };
        let counts = (low / unit / step).ceil() as i64..=(high / unit / step).floor() as i64;
        Self { low, high, logarithmic: false, ticks: counts.map(tick).collect() }
    }

    /// For `count` marks side by side, which are numbered from 1.
    pub(super) fn numbered(count: usize) -> Self {
        let ticks = Self::linear(0.0, count.max(7) as f64, (1.0, "")).ticks.into_iter();
        let ticks = ticks.filter(|tick| (1.0..=count as f64).contains(&tick.0));
        let ticks = ticks.map(|(number, label)| (number - 0.5, label)).collect();
        Self { low: 0.0, high: count as f64, logarithmic: false, ticks }
    }

    /// From `low` to `high` by ratios. Both must be positive and finite.
    pub(super) fn logarithmic(low: f64, high: f64, label: impl Fn(f64) -> String) -> Self {
        let (first, last) = (low.log10().floor() as i32, high.log10().ceil() as i32);
        let multiples: &[f64] = if last - first <= 3 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let powers = (first..=last).step_by(1 + (last - first) as usize / 9).map(|power| 10f64.powi(power));
        let values = powers.flat_map(|power| multiples.iter().map(move |multiple| multiple * power));
        let ticks = values.filter(|value| (low..=high).contains(value)).map(|value| (value, label(value)));
        Self { low, high, logarithmic: true, ticks: ticks.collect() }
    }

    /// An axis from 0 to 1 that shows nothing.
    pub(super) fn bare() -> Self {
        Self { low: 0.0, high: 1.0, logarithmic: false, ticks: Vec::new() }
    }

    /// Where a value lies, from 0 to 1. What is outside the range lies at its end, and NaN at the top.
    pub(super) fn share(&self, value: f64) -> f64 {
        let value = value.min(self.high).max(self.low);
        match self.logarithmic {
            true => (value.ln() - self.low.ln()) / (self.high.ln() - self.low.ln()),
            false => (value - self.low) / (self.high - self.low),
        }
    }

    /// The value that lies at `share`.
    pub(super) fn value(&self, share: f64) -> f64 {
        match self.logarithmic {
            true => self.low * (self.high / self.low).powf(share),
            false => self.low + (self.high - self.low) * share,
        }
    }
}

/// Two axes on a drawing.
pub(super) struct Chart {
    pub(super) across: Axis,
    pub(super) up: Axis,
    /// The height of the area between the axes.
    pub(super) height: f64,
}

impl Chart {
    pub(super) fn x(&self, value: f64) -> f64 {
        rounded(LEFT + (RIGHT - LEFT) * self.across.share(value))
    }

    pub(super) fn y(&self, value: f64) -> f64 {
        rounded(TOP + self.height * (1.0 - self.up.share(value)))
    }

    /// A bar between two values of each axis, never too small to see, with `hint` under the pointer.
    pub(super) fn bar(&self, class: &str, across: [f64; 2], up: [f64; 2], hint: &str) -> Markup {
        let ([left, right], [bottom, top]) = (across.map(|x| self.x(x)), up.map(|y| self.y(y)));
        let width = ((right - left) * 0.84).clamp(1.0, 64.0);
        let height = (bottom - top).max(1.0);
        html! {
            rect class=(class) x=(rounded((left + right - width) / 2.0)) y=(rounded(bottom - height))
                width=(rounded(width)) height=(rounded(height)) { title { (hint) } }
        }
    }

    /// A faint line across the chart.
    pub(super) fn floor(&self, value: f64) -> Markup {
        html! { line.grid x1=(LEFT) x2=(RIGHT) y1=(self.y(value)) y2=(self.y(value)) {} }
    }

    /// A dashed line between two heights, with its label at the top, on the side that has more room.
    pub(super) fn upright(&self, value: f64, [bottom, top]: [f64; 2], label: &str) -> Markup {
        let (x, top) = (self.x(value), self.y(top));
        let (shift, anchor) = if self.across.share(value) < 0.7 { (6.0, "start") } else { (-6.0, "end") };
        html! {
            line.rule x1=(x) x2=(x) y1=(top) y2=(self.y(bottom)) {}
            text.note x=(x + shift) y=(top + 10.0) text-anchor=(anchor) { (label) }
        }
    }

    /// The whole drawing: a grid with labels, and `marks` on it. `across` says what the horizontal axis is.
    pub(super) fn draw(&self, name: &str, across: &str, marks: Markup) -> Markup {
        let bottom = TOP + self.height;
        html! {
            .chart {
                svg viewBox={ "0 0 " (WIDTH) " " (bottom + BELOW) } role="img" aria-label=(name) {
                    @for (value, label) in &self.up.ticks {
                        (self.floor(*value))
                        text x=(LEFT - 8.0) y=(self.y(*value) + 4.0) text-anchor="end" { (label) }
                    }
                    @for (value, label) in &self.across.ticks {
                        @let x = self.x(*value);
                        line.axis x1=(x) x2=(x) y1=(bottom) y2=(bottom + 4.0) {}
                        text x=(x) y=(bottom + 18.0) text-anchor="middle" { (label) }
                    }
                    text x=((LEFT + RIGHT) / 2.0) y=(bottom + 38.0) text-anchor="middle" { (across) }
                    (marks)
                    line.axis x1=(LEFT) x2=(RIGHT) y1=(bottom) y2=(bottom) {}
                }
            }
        }
    }
}

/// Splits items into few enough groups to draw, and gives for each the span of its indices and the item that
/// `size` finds greatest. So a spike shows among any number of items.
pub(super) fn greatest<T>(
    items: &[T],
    size: impl Fn(&T) -> f64,
) -> impl Iterator<Item = ([usize; 2], usize, &T)> {
    let each = items.len().div_ceil(MOST_MARKS).max(1);
    items.chunks(each).enumerate().filter_map(move |(group, items)| {
        let start = group * each;
        let (index, item) = (start..).zip(items).max_by(|a, b| size(a.1).total_cmp(&size(b.1)))?;
        Some(([start, start + items.len()], index, item))
    })
}

/// What to say of an axis of `count` things in order, given what [`greatest`] does to them.
pub(super) fn in_order(things: &str, count: usize) -> String {
    match count.div_ceil(MOST_MARKS) {
        ..=1 => format!("{things}, in order"),
        each => format!("{things}, in order; each mark is the greatest of {each}"),
    }
}

fn rounded(place: f64) -> f64 {
    (place * 10.0).round() / 10.0
}
