//! Device-neutral rewrites of Ingot's core graph.
