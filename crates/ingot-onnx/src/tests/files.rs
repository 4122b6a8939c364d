//! Files that are missing, damaged, something else, or rewritten, and weights in other files.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::tempdir;

use super::*;
use crate::proto::StringStringEntryProto;
use crate::proto::tensor_proto::DataLocation;

/// Large enough to stay in its file.
pub(super) fn weight() -> Tensor {
    Tensor::vector(&(0..5000).map(|index| index as f32).collect::<Vec<_>>())
}

fn returning(tensor: TensorProto) -> Vec<u8> {
    graph(&[], [], tensor.name()).storing(tensor).file(18)
}

pub(super) fn external(name: &str, fields: &[(&str, &str)]) -> TensorProto {
    let entry = |&(key, value): &(&str, &str)| StringStringEntryProto {
        key: Some(key.into()),
        value: Some(value.into()),
    };
    TensorProto {
        raw_data: None,
        data_location: Some(DataLocation::External.into()),
        external_data: fields.iter().map(entry).collect(),
        ..stored(name, &weight())
    }
}

pub(super) fn write(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

pub(super) fn outputs(path: &Path) -> Result<Vec<Tensor>> {
    Ok(run(&Model::open(path)?, &[])?.outputs)
}

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let folder = tempdir().unwrap();
    assert_fails(Model::open(&folder.path().join("gone.onnx")), "gone.onnx: no such file");
    assert_fails(Model::open(folder.path()), "it is a folder");
    let cases: [(&[u8], &str); 7] = [
        (b"", "model.onnx: the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04\x00\x00", "PyTorch checkpoint"),
        (b"\x1c\x00\x00\x00TFL3\x00", "TFLite"),
        (b"\n<!DOCTYPE html>", "HTML"),
        (b"\x10\x00\x00\x00\x00\x00\x00\x00{\"w\":{}}", "safetensors"),
        (b"hello, world", "not an ONNX model"),
    ];
    for (bytes, expected) in cases {
        assert_fails(Model::open(&write(folder.path(), "model.onnx", bytes)), expected);
    }
}

#[test]
fn a_file_cut_anywhere_is_truncated() {
    let file = graph(&[("x", DType::F32)], [node("y = Add x w")], "y")
        .storing(stored("w", &Tensor::scalar(1f32)))
        .file(18);
    Model::from_bytes(file.clone()).unwrap();
    for len in 1..file.len() {
        assert_fails(Model::from_bytes(file[..len].to_vec()), "truncated");
    }
}

#[test]
fn a_rewritten_file_is_an_error_and_a_deleted_one_is_not() {
    let folder = tempdir().unwrap();
    let after = |change: &dyn Fn(&Path)| {
        let path = write(folder.path(), "model.onnx", returning(stored("w", &weight())));
        let model = Model::open(&path).unwrap();
        change(&path);
        assert_eq!(model.summary().parameters, 5000);
        run(&model, &[]).map(|run| run.outputs)
    };
    let touch = |path: &Path| File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_fails(after(&|path| fs::write(path, b"").unwrap()), "model.onnx: the file has changed");
    assert_fails(after(&touch), "the file has changed");
    assert_eq!(after(&|path| fs::remove_file(path).unwrap()), Ok(vec![weight()]));
}

#[test]
fn external_data_is_checked_when_the_model_opens() {
    let folder = tempdir().unwrap();
    write(folder.path(), "data/w.bin", [&[7; 3], weight().bytes()].concat());
    let model = |fields: &[_]| write(folder.path(), "model.onnx", returning(external("w", fields)));
    let location = ("location", "data/w.bin");
    assert_eq!(outputs(&model(&[location, ("offset", "3"), ("length", "20000")])), Ok(vec![weight()]));
    let cases: [(&[_], _); 6] = [
        (&[("location", "gone.bin")], "initializer \"w\": external data \"gone.bin\": no such file"),
        (&[("location", "data")], "it is a folder"),
        (&[location, ("offset", "4")], "it has 20003 bytes, and the tensor ends at 20004"),
        (&[location, ("offset", "-1")], "the offset of its external data is \"-1\""),
        (&[location, ("length", "8")], "float32[5000] takes 20000 bytes, but the data has 8"),
        (&[], "has no location"),
    ];
    for (fields, expected) in cases {
        assert_fails(Model::open(&model(fields)), expected);
    }
    assert_fails(Model::from_bytes(returning(external("w", &[location]))), "open it by its path");
}

#[test]
fn external_data_stays_inside_the_models_folder() {
    let root = tempdir().unwrap();
    let (elsewhere, folder) =
        (write(root.path(), "elsewhere.bin", weight().bytes()), root.path().join("model"));
    fs::create_dir(&folder).unwrap();
    symlink(&elsewhere, folder.join("link.bin")).unwrap();
    for location in ["../elsewhere.bin", elsewhere.to_str().unwrap(), "link.bin"] {
        let path = write(&folder, "model.onnx", returning(external("w", &[("location", location)])));
        assert_fails(Model::open(&path), "outside the model's folder");
    }
}

#[test]
fn a_hugging_face_cache_loads() {
    let root = tempdir().unwrap();
    write(root.path(), "blobs/aa", returning(external("w", &[("location", "model.onnx_data")])));
    write(root.path(), "blobs/bb", weight().bytes());
    let snapshot = root.path().join("snapshots/main");
    fs::create_dir_all(&snapshot).unwrap();
    symlink("../../blobs/aa", snapshot.join("model.onnx")).unwrap();
    symlink("../../blobs/bb", snapshot.join("model.onnx_data")).unwrap();
    assert_eq!(outputs(&snapshot.join("model.onnx")), Ok(vec![weight()]));
}

#[test]
fn each_tensor_may_have_a_file_of_its_own() {
    let folder = tempdir().unwrap();
    let names: Vec<_> = (0..100).map(|index| format!("w{index}")).collect();
    let mut graph = graph(&[], [], &names.join(" "));
    for name in &names {
        write(folder.path(), name, weight().bytes());
        graph = graph.storing(external(name, &[("location", name)]));
    }
    assert_eq!(outputs(&write(folder.path(), "model.onnx", graph.file(18))), Ok(vec![weight(); 100]));
}

#[test]
fn tensors_stored_as_lists_of_numbers_are_read() {
    let check = |expected: Tensor, fill: &dyn Fn(&mut TensorProto)| {
        let mut proto = TensorProto { raw_data: None, ..stored("w", &expected) };
        fill(&mut proto);
        assert_eq!(run(&Model::from_bytes(returning(proto)).unwrap(), &[]).unwrap().outputs, [expected]);
    };
    check(weight(), &|proto| proto.float_data = weight().as_slice().unwrap().into());
    check(Tensor::vector(&[0.1f64]), &|proto| proto.double_data = vec![0.1]);
    check(Tensor::vector(&[-3i8, 100]), &|proto| proto.int32_data = vec![-3, 100]);
    check(Tensor::vector(&[i64::MIN]), &|proto| proto.int64_data = vec![i64::MIN]);
    check(Tensor::vector(&[u32::MAX, 1]), &|proto| proto.uint64_data = vec![u32::MAX.into(), 1]);
    check(Tensor::scalar(ingot_tensor::f16::ONE), &|proto| proto.int32_data = vec![0x3c00]);
    check(Tensor::vector::<f32>(&[]), &|_| {});
}

#[test]
fn a_declared_size_must_match_the_data() {
    let with_dims = |dims: &[i64]| {
        Model::from_bytes(returning(TensorProto { dims: dims.into(), ..stored("w", &weight()) }))
    };
    assert_fails(with_dims(&[1 << 40]), "takes 4398046511104 bytes, but the data has 20000");
    assert_fails(with_dims(&[2]), "initializer \"w\": float32[2] takes 8 bytes");
    assert_fails(with_dims(&[1 << 62, 1 << 62]), "too large");
    assert_fails(with_dims(&[-5000]), "negative size");
}
