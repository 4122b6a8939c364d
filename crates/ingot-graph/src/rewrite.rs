//! Rebuilding a graph through rules.
