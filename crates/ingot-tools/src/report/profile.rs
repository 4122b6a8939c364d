//! Time by layer, and the arena over time.

use maud::{Markup, html};

use super::chart::{Axis, Chart, greatest, in_order};
use super::parts::Column::{Number, Text};
use super::parts::{legend, nodes, number, section, table};
use super::units::{figure, percent, size, size_unit, tensor_type, time, time_unit};
use crate::bench::milliseconds;
use crate::profile::{KernelProfile, Profile, StepProfile, node_names};

/// The slowest kernels have a colour each, and the rest share the last.
const COLOURS: [&str; 7] = ["c0", "c1", "c2", "c3", "c4", "c5", "c6"];

fn colour(profile: &Profile, kernel: &str) -> &'static str {
    let rank = profile.kernels.iter().position(|known| known.kernel == kernel);
    COLOURS[rank.unwrap_or(usize::MAX).min(COLOURS.len() - 1)]
}

fn hint(index: usize, step: &StepProfile, figure: &str) -> String {
    format!("{}. {}\n{}, {figure}", index + 1, node_names(&step.nodes), step.work())
}

pub(super) fn time_by_layer(profile: &Profile) -> Markup {
    let share = |ms: f64| ms / profile.total.ms;
    let slowest = profile.steps.iter().map(|step| step.cost.ms).fold(0.0, f64::max);
    let up = Axis::linear(0.0, slowest, time_unit(slowest));
    let chart = Chart { across: Axis::numbered(profile.steps.len()), up, height: 190.0 };
    let bars = html! {
        @for (span, index, step) in greatest(&profile.steps, |step| step.cost.ms) {
            @let hint = hint(index, step, &time(step.cost.ms));
            (chart.bar(colour(profile, &step.kernel), span.map(|edge| edge as f64), [0.0, step.cost.ms], &hint))
        }
    };

    let columns = [
        Number("Step"),
        Number("Time"),
        Number("Share"),
        Number("GMAC/s"),
        Number("Arena"),
        Text("Kernel"),
        Text("Result"),
        Text("Nodes"),
    ];
    let row = |(index, step): (usize, &StepProfile)| {
        html! {
            tr {
                (number(index as f64 + 1.0, |number| number.to_string()))
                (number(step.cost.ms, time))
                (number(share(step.cost.ms), percent))
                (number(step.cost.multiply_adds_per_second, |rate| figure(rate / 1e9)))
                (number(step.live_bytes as f64, |_| size(step.live_bytes)))
                td { i class=(colour(profile, &step.kernel)) {} (step.work()) }
                td { (tensor_type(step.dtype, &step.shape)) }
                (nodes(&step.nodes))
            }
        }
    };
    let mut steps: Vec<_> = profile.steps.iter().enumerate().collect();
    steps.sort_by(|a, b| b.1.cost.ms.total_cmp(&a.1.cost.ms));

    let kernels = profile.kernels.iter().map(|kernel| (colour(profile, &kernel.kernel), kernel));
    let label = |kernel: &KernelProfile| format!("{} {}", kernel.kernel, percent(share(kernel.cost.ms)));
    let body = html! {
        .shares { @for (colour, kernel) in kernels.clone() {
            i class=(colour) style={ "flex:" (100.0 * share(kernel.cost.ms)) } title=(kernel.kernel) {}
        } }
        (legend(kernels.map(|(colour, kernel)| (colour, label(kernel)))))
        (chart.draw("Time by layer", &in_order("steps", profile.steps.len()), bars))
        (table(&columns, steps.into_iter().map(row)))
    };
    let explanation = format!(
        "The median time of each step, {} in all. A step does the work of all the nodes that were fused into it. \
         The table starts with the slowest.",
        time(profile.total.ms)
    );
    section("Time by layer", &explanation, body)
}

pub(super) fn arena(profile: &Profile) -> Markup {
    let commands = &profile.timeline;
    let mut edges = vec![0.0];
    commands.iter().for_each(|command| edges.push(edges[edges.len() - 1] + milliseconds(command.time)));
    let (end, peak) =
        (edges[commands.len()], commands.iter().map(|command| command.live_bytes).max().unwrap_or(0));
    let top = 1.15 * peak as f64;
    let (across, up) = (Axis::linear(0.0, end, time_unit(end)), Axis::linear(0.0, top, size_unit(top)));
    let chart = Chart { across, up, height: 190.0 };

    let groups: Vec<_> = greatest(commands, |command| command.live_bytes as f64)
        .map(|(span, _, command)| (span.map(|edge| edges[edge]), command))
        .collect();
    let outline = html! {
        "M" (chart.x(0.0)) " " (chart.y(0.0))
        @for ([_, until], command) in &groups { "V" (chart.y(command.live_bytes as f64)) "H" (chart.x(*until)) }
        "V" (chart.y(0.0))
    };
    let highest = groups.iter().find(|(_, command)| peak > 0 && command.live_bytes == peak);
    let marks = html! {
        path.area.c2 d=(outline) {}
        @for (span, command) in &groups {
            @let hint = hint(command.step, &profile.steps[command.step], &size(command.live_bytes));
            (chart.bar("hover", *span, [0.0, command.live_bytes as f64], &hint))
        }
        @if let Some(([from, _], command)) = highest {
            (chart.upright(*from, [0.0, top], &format!("peak {} at step {}", size(peak), command.step + 1)))
        }
    };
    let explanation = match peak {
        0 => "This model needs no arena: its commands write straight into its outputs.",
        _ => {
            "The part of the arena that holds values while each command of one run computes. The rest of it \
             is gaps, and the kernels' own working space."
        }
    };
    section("Arena over time", explanation, chart.draw("Arena over time", "time spent in commands", marks))
}
