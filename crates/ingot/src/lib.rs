//! A neural-network inference engine.
