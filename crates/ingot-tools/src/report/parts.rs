//! The parts that pages are made of. Whatever text goes into them is escaped.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::units::tensor_type;
use crate::data::InputOrigin;
use crate::profile::Node;

/// The page can load nothing, whatever is in it.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

/// The rows of a table that are laid out at first. The others wait in a template, where they cost almost nothing.
const SHOWN_ROWS: usize = 100;

pub(super) fn page(verb: &str, title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) " · ingot " (verb) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header { p.verb { "ingot " (verb) } h1 { (title) } }
                main { (body) }
                footer { "Ingot " (env!("CARGO_PKG_VERSION")) }
                script { (PreEscaped(include_str!("tables.js"))) }
            }
        }
    };
    page.into_string()
}

pub(super) fn section(heading: &str, explanation: &str, body: Markup) -> Markup {
    html! { section { h2 { (heading) } p.explanation { (explanation) } (body) } }
}

/// One headline figure. Cards go side by side in an element of the class `cards`.
pub(super) fn card(name: &str, value: &str, detail: &str) -> Markup {
    html! { .card { .name { (name) } .value { (value) } .detail { (detail) } } }
}

/// The outcome of a check.
pub(super) fn verdict(passed: bool, text: Markup) -> Markup {
    let word = if passed { "Passed" } else { "Failed" };
    html! { .verdict.passed[passed].failed[!passed] { b { (word) } div { (text) } } }
}

/// The same in a table's cell.
pub(super) fn outcome(passed: bool) -> Markup {
    let word = if passed { "passed" } else { "failed" };
    html! { td class=(word) { (word) } }
}

/// The inputs, to end a line with.
pub(super) fn inputs(inputs: &[InputOrigin]) -> Markup {
    html! {
        @for input in inputs {
            " · " (input.name) " " (tensor_type(input.dtype, &input.shape)) ", " (input.source)
        }
    }
}

/// The meaning of a chart's colours, by their classes.
pub(super) fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! { ul.legend { @for (class, label) in entries { li { i class=(class) {} (label) } } } }
}

/// The heading of a column, and how it sorts.
#[derive(Clone, Copy)]
pub(super) enum Column<'a> {
    Text(&'a str),
    /// Its cells are made by [`number`].
    Number(&'a str),
}

/// A table that sorts by any column. A long one has a filter as well.
pub(super) fn table(columns: &[Column<'_>], rows: impl IntoIterator<Item = Markup>) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    let (shown, held) = rows.split_at(rows.len().min(SHOWN_ROWS));
    html! {
        .table data-shown=(SHOWN_ROWS) {
            .controls hidden[rows.len() <= 10] {
                input type="search" placeholder="Filter" aria-label="Filter the rows";
                output { (shown.len()) " of " (rows.len()) " rows" }
                button hidden { "Show more" }
            }
            .scroll {
                table {
                    thead { tr { @for column in columns {
                        @match column {
                            Column::Text(name) => th { button { (name) } },
                            Column::Number(name) => th.number { button { (name) } },
                        }
                    } } }
                    tbody { @for row in shown { (row) } }
                }
            }
            template { @for row in held { (row) } }
        }
    }
}

/// A cell that shows `value` as `show` does, and sorts by it. Without a value it is empty.
pub(super) fn number(value: impl Into<Option<f64>>, show: impl FnOnce(f64) -> String) -> Markup {
    let value = value.into();
    // NaN and infinity are the worst that an error can be, so they sort as the greatest.
    let key = value.map(|value| format!("{:e}", value.min(f64::MAX)));
    html! { td.number data-value=[key] { (value.map(show).unwrap_or_default()) } }
}

/// A cell with the user's nodes. The filter finds them by name and by operator.
pub(super) fn nodes(nodes: &[Node]) -> Markup {
    html! {
        td.nodes { div {
            @for node in nodes { span { code { (node.name) } " " small { (node.operator) } } " " }
        } }
    }
}
