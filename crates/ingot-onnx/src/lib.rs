//! Reads ONNX models and lowers them to Ingot's core graph.
