//! Error by layer.

use maud::{Markup, html};

use super::chart::{Axis, Chart, greatest, in_order};
use super::parts::Column::{Number, Text};
use super::parts::{legend, nodes, number, outcome, section, table};
use super::units::{error, tensor_type};
use crate::compare::{Layer, LayerError, LayerReport};
use crate::profile::node_names;

/// The axis spans no more than this ratio below the largest error. Smaller ones lie on its floor.
const DEEPEST: f64 = 1e-16;

pub(super) fn error_by_layer(report: &LayerReport) -> Markup {
    let columns = [
        Number("Layer"),
        Text("Check"),
        Number("Own"),
        Number("Inherited"),
        Number("Total"),
        Number("Absolute"),
        Text("Kernel"),
        Text("Tensor"),
        Text("Type"),
        Text("Nodes"),
    ];
    let scaled = |size: &LayerError| number(size.scaled, error);
    let row = |(index, layer): (usize, &Layer)| {
        html! {
            tr.failed[!layer.passed] {
                (number(index as f64 + 1.0, |number| number.to_string()))
                (outcome(layer.passed))
                (scaled(&layer.own))
                (scaled(&layer.inherited))
                (scaled(&layer.total))
                (number(layer.total.absolute, error))
                td { (layer.kernel.as_deref().unwrap_or_default()) }
                td.words { code { (layer.tensor) } }
                td { small { (tensor_type(layer.dtype, &layer.shape)) } }
                (nodes(&layer.nodes))
            }
        }
    };
    let mut rows: Vec<_> = report.layers.iter().enumerate().collect();
    rows.sort_by_key(|(_, layer)| layer.passed);

    let keys = [("c6", "total error"), ("c0", "own error"), ("failed", "own error beyond the tolerance")];
    let body = html! {
        (legend(keys.map(|(class, label)| (class, label.into()))))
        (chart(report))
        (table(&columns, rows.into_iter().map(row)))
    };
    let explanation = "The largest error in each layer, as a part of its largest expected magnitude. Its own \
                       error is what its nodes make of the same inputs on both sides; the rest it inherits. \
                       Absolute is the total, unscaled. Layers that fail come first in the table.";
    section("Error by layer", explanation, body)
}

fn chart(report: &LayerReport) -> Markup {
    let layers = &report.layers;
    let errors = || {
        layers
            .iter()
            .flat_map(|layer| [layer.total.scaled, layer.own.scaled])
            .filter(|error| error.is_normal())
    };
    let most = errors().reduce(f64::max).unwrap_or(1e-4).clamp(1e-100, 1e100);
    let least = errors().fold(most, f64::min).max(most * DEEPEST);
    // The decade above the largest is room for labels, and for errors that are infinite.
    let [low, high] = [least.log10().ceil() - 1.0, most.log10().ceil() + 1.0].map(|power| 10f64.powf(power));
    let up = Axis::logarithmic(low, high, |error| format!("{error:.0e}"));
    let chart = Chart { across: Axis::numbered(layers.len()), up, height: 230.0 };

    let hint = |index: usize, layer: &Layer| {
        let [own, inherited, total] =
            [layer.own, layer.inherited, layer.total].map(|size| error(size.scaled));
        format!(
            "{}. {}\nown {own}, inherited {inherited}, total {total}",
            index + 1,
            node_names(&layer.nodes)
        )
    };
    // A layer that fails must show, even beside one that passes with a larger error.
    let own = |layer: &Layer| if layer.passed { layer.own.scaled } else { f64::INFINITY };
    let marks = html! {
        @for (span, index, layer) in greatest(layers, |layer| layer.total.scaled) {
            (chart.bar("c6 faint", span.map(|edge| edge as f64), [low, layer.total.scaled], &hint(index, layer)))
        }
        @if let Some(culprit) = &report.culprit {
            (chart.upright(culprit.layer as f64 + 0.5, [low, high], &culprit.node.name))
        }
        @for (_, index, layer) in greatest(layers, own).filter(|(.., layer)| own(layer) != 0.0) {
            circle.c0[layer.passed].failed[!layer.passed]
                cx=(chart.x(index as f64 + 0.5)) cy=(chart.y(layer.own.scaled))
                r=(if layer.passed { 2.5 } else { 5.0 }) { title { (hint(index, layer)) } }
        }
    };
    chart.draw("Error by layer", &in_order("layers", layers.len()), marks)
}
