//! The page of `bench`.

use maud::{Markup, html};

use super::parts::Column::{Number, Text};
use super::parts::{card, inputs, number, page, section, table, verdict};
use super::units::{counted, figure, size, time};
use super::{latency, profile};
use crate::bench::{BenchReport, Gate, Measurement};

/// The page of `ingot bench --report`: latency, time by layer, and the arena over time.
pub fn bench_page(report: &BenchReport) -> String {
    let labels = report.labels();
    let mut models: Vec<_> = report.results.iter().map(|result| &*result.subject.model).collect();
    models.dedup();
    let profiled = report
        .results
        .iter()
        .zip(&labels)
        .filter_map(|(result, label)| Some((result.profile.as_ref()?, label)));
    let body = html! {
        @if let [only] = &report.results[..] {
            (headlines(only))
        } @else {
            (overview(report, &labels))
        }
        @if let Some(gate) = &report.gate { (baseline(gate, &labels)) }
        (latency::distribution(&report.results, &labels))
        @for (index, (profile, label)) in profiled.enumerate() {
            @let sections = html! { (profile::time_by_layer(profile)) (profile::arena(profile)) };
            @if labels.len() == 1 {
                (sections)
            } @else {
                details open[index == 0] { summary { "Profile of " (label) } (sections) }
            }
        }
    };
    page("bench", &models.join(", "), body)
}

fn headlines(result: &Measurement) -> Markup {
    let Measurement { subject, latency_ms: latency, first_result_ms: first, memory, .. } = result;
    // A line breaks only between the items.
    let list = |times: &[(&str, f64)]| {
        times
            .iter()
            .map(|&(name, ms)| format!("{name} {}", time(ms)).replace(' ', "\u{a0}"))
            .collect::<Vec<_>>()
            .join(" · ")
    };
    let spread = list(&[("min", latency.min), ("p90", latency.p90), ("p99", latency.p99)]);
    let start = list(&[("read", first.read), ("prepare", first.prepare), ("run", first.run)]);
    let (up, down) = (result.to_device_ms.median, result.from_device_ms.median);
    html! {
        p.explanation {
            (counted(result.runs, "run")) " on " (subject.engine)
            (inputs(&subject.inputs))
        }
        .cards {
            (card("Median latency", &time(latency.median), &spread))
            (card(
                "Throughput",
                &format!("{} items/s", figure(result.items_per_second)),
                &format!("{} runs/s on {}", figure(result.runs_per_second), counted(subject.streams, "stream")),
            ))
            @if result.copies() {
                (card("Copies", &time(up + down), &list(&[("to the device", up), ("from it", down)])))
            }
            (card("First result", &time(first.total), &start))
            @if let Some(plan) = &memory.planned {
                @let parts = format!("weights {} · arena {}", size(plan.constant_bytes), size(plan.arena_bytes));
                (card("Peak memory", &size(plan.peak_bytes), &parts))
            } @else if let Some(bytes) = memory.resident_bytes {
                (card("Peak memory", &size(bytes), "the growth of the process"))
            }
        }
    }
}

fn overview(report: &BenchReport, labels: &[String]) -> Markup {
    let results = &report.results;
    let copies = results.iter().any(Measurement::copies);
    let mut columns = vec![Text("Case"), Number("Median"), Number("Relative"), Number("p90"), Number("p99")];
    columns.extend([Number("To device"), Number("From device")].into_iter().filter(|_| copies));
    columns.extend(["Items/s", "First result", "Planned", "Resident", "Runs"].map(Number));
    let bytes = |bytes: Option<usize>| number(bytes.map(|bytes| bytes as f64), |bytes| size(bytes as usize));
    let row = |(index, result): (usize, &Measurement)| {
        let (latency, memory) = (&result.latency_ms, &result.memory);
        html! {
            tr {
                td.words title={ (result.subject.shapes()) " on " (result.subject.engine) } { (labels[index]) }
                (number(latency.median, time))
                (number(report.relative(index), |ratio| format!("{ratio:.2}×")))
                (number(latency.p90, time))
                (number(latency.p99, time))
                @if copies {
                    (number(result.to_device_ms.median, time))
                    (number(result.from_device_ms.median, time))
                }
                (number(result.items_per_second, figure))
                (number(result.first_result_ms.total, time))
                (bytes(memory.planned.as_ref().map(|plan| plan.peak_bytes)))
                (bytes(memory.resident_bytes))
                (number(result.runs as f64, |runs| runs.to_string()))
            }
        }
    };
    let first = &results[0].subject;
    let explanation = format!(
        "Timed in turns, on {}. The first ran on {}. Planned is the peak \
         memory in Ingot's plan; resident is how far the process grew.",
        counted(first.streams, "stream"),
        first.engine
    );
    section("Results", &explanation, table(&columns, results.iter().enumerate().map(row)))
}

fn baseline(gate: &Gate, labels: &[String]) -> Markup {
    let columns = [Text("Case"), Text("Figure"), Number("Baseline"), Number("Now"), Number("Regression")];
    let rows = gate.checks.iter().map(|check| {
        html! {
            tr.failed[!check.passed] {
                td.words { (labels[check.result]) }
                td { (check.metric) }
                (number(check.baseline, figure))
                (number(check.measured, figure))
                (number(check.regression, |share| format!("{:+.1}%", 100.0 * share)))
            }
        }
    });
    let failed = gate.checks.iter().filter(|check| !check.passed).count();
    html! {
        (verdict(gate.passed, html! {
            (failed) " of " (counted(gate.checks.len(), "figure")) " fell behind the baseline by more than "
            (gate.max_regression) "."
        }))
        (section("Baseline", "A regression is how much longer the same work takes.", table(&columns, rows)))
    }
}
