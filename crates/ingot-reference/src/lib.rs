//! Ingot's plain interpreter: oracle, constant folder and fallback.
