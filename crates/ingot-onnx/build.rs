//! Generates the Rust types of the ONNX schema.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema/onnx.proto");
    let mut config = prost_build::Config::new();
    // Weights stay slices of the file.
    config.bytes([".onnx.TensorProto.raw_data"]).disable_comments(["."]);
    // Rare and large, these would swell every attribute.
    for field in ["t", "g", "sparse_tensor", "tp"] {
        config.boxed(format!(".onnx.AttributeProto.{field}"));
    }
    Ok(config.compile_fds(protox::compile(["onnx.proto"], ["schema"])?)?)
}
