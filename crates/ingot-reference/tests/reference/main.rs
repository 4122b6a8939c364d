//! The reference against numpy and torch. The lists of expected values were computed with those.

mod elementwise;
mod graphs;
mod lanes;
mod layers;
mod movement;
mod support;
mod sweep;
