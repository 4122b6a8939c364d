//! Ingot's CPU back end.
