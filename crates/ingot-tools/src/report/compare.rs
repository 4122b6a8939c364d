//! The page of `compare`.

use maud::{Markup, html};

use super::layers::error_by_layer;
use super::parts::Column::{Number, Text};
use super::parts::{card, inputs, number, outcome, page, section, table, verdict};
use super::units::{counted, error, tensor_type};
use crate::compare::{Bin, Cause, CompareReport, Culprit, Difference, OutputReport};

/// This many failing outputs are shown in full. The table has them all.
const DETAILED_OUTPUTS: usize = 8;

/// The page of `ingot compare --report`: each output's error, and error by layer if the report has layers.
pub fn compare_page(report: &CompareReport) -> String {
    let failed = || report.outputs.iter().filter(|output| !output.difference.passed);
    let culprit = report.layers.as_ref().and_then(|layers| layers.culprit.as_ref());
    let body = html! {
        p.explanation { "against " (report.expected) (inputs(&report.inputs)) }
        (verdict(report.passed, html! {
            @for problem in &report.problems { p { (problem) } }
            @if !report.outputs.is_empty() {
                p {
                    "Compared " (counted(report.outputs.len(), "output"))
                    " in " (counted(report.samples, "sample"))
                    ", and " @match failed().count() { 0 => "none", count => (count) } " failed."
                    @if report.samples > 1 && !report.failed_samples.is_empty() {
                        " Failures are in " (counted(report.failed_samples.len(), "sample"))
                        ", the first being number " (report.failed_samples[0]) "."
                    }
                }
            }
            @if let Some(culprit) = culprit { p { (blame(culprit)) } }
            @for note in &report.notes { p.explanation { (note) } }
        }))
        @if let Some(layers) = &report.layers { (error_by_layer(layers)) }
        @if let Some(Culprit { node, tensor, difference, .. }) = culprit {
            @let heading = format!("Own error of {}", node.name);
            (section(&heading, &format!("In the tensor {tensor}."), details(difference)))
        }
        @if !report.outputs.is_empty() {
            (section("Outputs", "Each in the sample where it was worst.", html! {
                (outputs(&report.outputs))
                @for output in failed().take(DETAILED_OUTPUTS) {
                    h3 { (output.name) }
                    (details(&output.difference))
                }
            }))
        }
    };
    page("compare", &report.actual, body)
}

fn blame(culprit: &Culprit) -> Markup {
    let name = html! { b { code { (culprit.node.name) } } " (" (culprit.node.operator) ")" };
    let list = |names: Vec<&String>| {
        html! { @for (index, name) in names.iter().enumerate() { @if index > 0 { ", " } code { (name) } } }
    };
    html! {
        @match culprit.cause {
            Cause::Node => {
                "Results first diverge at " (name) ", which gives a wrong result from the right inputs."
            }
            Cause::Fusion => {
                "Results first diverge at " (name) ", which is right on its own, and wrong in the fusion of "
                (list(culprit.nodes.iter().map(|node| &node.name).collect())) "."
            }
            Cause::Group => {
                "Results first diverge in one of " (list(culprit.nodes.iter().map(|node| &node.name).collect()))
                ". The sides have no tensor between these in common."
            }
            Cause::Accumulation => {
                "No layer fails by itself, but their errors add up. The largest is that of " (name) "."
            }
        }
        @if !culprit.rewrites.is_empty() {
            " It passes without any one of these rewrites: " (list(culprit.rewrites.iter().collect())) "."
        }
    }
}

fn outputs(outputs: &[OutputReport]) -> Markup {
    let columns = [
        Text("Check"),
        Text("Output"),
        Text("Type"),
        Number("Max error"),
        Number("Mean error"),
        Number("Max relative"),
        Number("Cosine"),
        Number("Sample"),
        Number("Failures"),
        Text("Criterion"),
    ];
    let row = |OutputReport { name, sample, failures, difference }: &OutputReport| {
        html! {
            tr.failed[!difference.passed] {
                (outcome(difference.passed))
                td.words { code { (name) } }
                td { (tensor_type(difference.dtype, &difference.shape)) }
                (number(difference.max_absolute, error))
                (number(difference.mean_absolute, error))
                (number(difference.max_relative, error))
                (number(difference.cosine, |cosine| format!("{cosine:.6}")))
                (number(*sample as f64, |_| sample.to_string()))
                (number(*failures as f64, |_| failures.to_string()))
                td.words { (difference.criterion) }
            }
        }
    };
    table(&columns, outputs.iter().map(row))
}

/// Why a tensor fails, its worst element, what would pass, and its errors by size.
fn details(difference: &Difference) -> Markup {
    let remedies: Vec<_> = difference
        .would_pass
        .iter()
        .map(|remedy| format!("--{} {:?}", remedy.option, remedy.value))
        .collect();
    html! {
        @if let Some(cause) = &difference.cause { p.cause { (cause) } }
        .cards {
            @let magnitude = format!("among magnitudes up to {}", error(difference.scale));
            (card("Largest error", &error(difference.size().absolute), &magnitude))
            @if let Some(worst) = &difference.worst {
                @let name = format!("Worst element, at {:?}", worst.index);
                (card(&name, &worst.actual.to_string(), &format!("expected {}", worst.expected)))
            }
            @if let Some((first, others)) = remedies.split_first() {
                @let others: String = others.iter().map(|other| format!("or {other}, ")).collect();
                (card("Would pass with", first, &format!("{others}in place of {}", difference.criterion)))
            }
        }
        (histogram(&difference.histogram))
    }
}

fn histogram(bins: &[Bin]) -> Markup {
    let most = bins.iter().map(|bin| bin.count).max().unwrap_or(0).max(1) as f64;
    html! {
        .histogram.c0 aria-label="Elements by absolute error" {
            @for bin in bins {
                small { @if bin.up_to == 0.0 { "no error" } @else { (format!("error ≤ {:e}", bin.up_to)) } }
                div {
                    @if bin.count > 0 { i style={ "width:" (80.0 * bin.count as f64 / most) "%" } {} }
                    (bin.count)
                }
            }
        }
    }
}
