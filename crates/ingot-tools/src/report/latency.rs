//! The distribution of latency: a histogram for each result, on one axis.

use maud::{Markup, html};

use super::chart::{Axis, Chart};
use super::parts::section;
use super::units::{counted, time, time_unit};
use crate::bench::{Measurement, milliseconds};

/// A histogram has a bin for each run, within these bounds.
const FEWEST_BINS: usize = 40;
const MOST_BINS: usize = 120;
/// From this ratio between the ends of the axis on, it is logarithmic.
const WIDE: f64 = 10.0;

pub(super) fn distribution(results: &[Measurement], labels: &[String]) -> Markup {
    // One stalled run would squeeze all others into a bin, so the axis ends soon after the 99th percentile.
    let low = 0.98 * results.iter().map(|result| result.latency_ms.min).fold(f64::MAX, f64::min).max(1e-6);
    let high = 1.02 * results.iter().map(|result| result.latency_ms.p99).fold(low, f64::max);
    let across = match high / low > WIDE {
        true => Axis::logarithmic(low, high, time),
        false => Axis::linear(low, high, time_unit(low)),
    };
    let rows = results.len() as f64;
    let chart = Chart { across, up: Axis::bare(), height: (76.0 * rows).max(190.0) };
    let marks = html! {
        @for (row, (result, label)) in results.iter().zip(labels).enumerate() {
            @let (bottom, top) = (1.0 - (row + 1) as f64 / rows, 1.0 - row as f64 / rows);
            @let latency = &result.latency_ms;
            @let at = |share: f64| bottom + (top - bottom) * share;
            g class={ "c" (row % 6) } { (histogram(&chart, result, [bottom, at(0.68)])) }
            @if results.len() == 1 {
                @let marked = [("p99", latency.p99), ("p90", latency.p90), ("median", latency.median)];
                @for ((name, ms), share) in marked.into_iter().zip([0.8, 0.9, 1.0]) {
                    (chart.upright(ms, [bottom, at(share)], &format!("{name} {}", time(ms))))
                }
            } @else {
                (chart.floor(bottom))
                @let label = format!("{label} · {}", time(latency.median));
                (chart.upright(latency.median, [bottom, at(0.92)], &label))
            }
        }
    };
    let explanation = match results {
        [only] => format!("How many runs took each time. The slowest took {}.", time(only.latency_ms.max)),
        _ => "How many runs took each time, with each median.".into(),
    };
    let across = "time of one run; any beyond the axis are in its last bar";
    section("Latency", &explanation, chart.draw("Latency distribution", across, marks))
}

fn histogram(chart: &Chart, result: &Measurement, [bottom, top]: [f64; 2]) -> Markup {
    let bins = result.runs.clamp(FEWEST_BINS, MOST_BINS);
    let mut counts = vec![0; bins];
    for run in &result.timed {
        let share = chart.across.share(milliseconds(run.timing.total()));
        counts[((share * bins as f64) as usize).min(bins - 1)] += 1;
    }
    let most = counts.iter().copied().max().unwrap_or(1) as f64;
    html! {
        @for (bin, count) in counts.into_iter().enumerate().filter(|&(_, count)| count > 0) {
            @let [from, to] = [bin, bin + 1].map(|edge| chart.across.value(edge as f64 / bins as f64));
            @let until = if bin == bins - 1 { result.latency_ms.max } else { to };
            @let hint = format!("{} from {} to {}", counted(count, "run"), time(from), time(until));
            (chart.bar("bin", [from, to], [bottom, bottom + (top - bottom) * count as f64 / most], &hint))
        }
    }
}
