//! What only Rust can do to a stream or a tensor. The rest is tested from Python.

use ingot::{DeviceTensor, Stream, Tensor};

#[test]
fn a_callback_s_panic_reaches_whoever_synchronizes() {
    let stream = Stream::new().unwrap();
    let (from, to) = (DeviceTensor::from(Tensor::scalar(1f32)), DeviceTensor::from(Tensor::scalar(0f32)));
    stream.call(|| panic!("no {}", "luck".to_uppercase())).unwrap();
    stream.copy(&to, &from).unwrap();
    assert_eq!(stream.synchronize().unwrap_err().to_string(), "work on a stream panicked: no LUCK");
    assert_eq!(to.to_host().unwrap(), Tensor::scalar(0f32));

    stream.copy(&to, &from).unwrap();
    stream.synchronize().unwrap();
    assert_eq!(to.to_host().unwrap(), Tensor::scalar(1f32));
}

#[test]
fn a_tensor_that_is_being_read_cannot_be_written() {
    let (tensor, other) = (DeviceTensor::from(Tensor::scalar(1f32)), Tensor::scalar(2f32));
    let (read, written) = tensor.with_view(|_| (tensor.to_host(), tensor.write(other.view()))).unwrap();
    assert_eq!(read.unwrap(), Tensor::scalar(1f32));
    assert!(written.unwrap_err().to_string().contains("in use by another thread or stream"));
    assert!(tensor.with_view_mut(|_| tensor.to_host()).unwrap().is_err());
    tensor.write(other.view()).unwrap();
}
