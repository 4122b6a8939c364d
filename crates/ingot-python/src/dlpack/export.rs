//! Lends a tensor to another library.

use std::ptr;

use ingot::DeviceTensor;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use super::{
    Description, ElementType, IS_COPIED, LEGACY_STREAM, Legacy, MAJOR_VERSION, Managed, READ_ONLY, Versioned,
    dense_strides, device_code, device_from,
};
use crate::error::error;

/// The keywords of `__dlpack__`.
pub(crate) struct Request {
    pub(crate) stream: Option<i64>,
    pub(crate) max_version: Option<(u32, u32)>,
    pub(crate) dl_device: Option<(i32, i32)>,
    pub(crate) copy: Option<bool>,
}

/// A capsule that keeps the tensor alive. Its stream has nothing to wait for: Ingot's work is done when calls
/// return.
pub(crate) fn export(py: Python<'_>, tensor: DeviceTensor, request: Request) -> PyResult<Bound<'_, PyAny>> {
    let refuse = |reason: &str| PyBufferError::new_err(format!("{tensor:?} {reason}"));
    let element = ElementType::of(tensor.ty().dtype).ok_or_else(|| refuse("has a type that DLPack lacks"))?;
    let device = request.dl_device.map_or(Some(tensor.device()), device_from);
    let device = device.ok_or_else(|| refuse("cannot be copied to that device"))?;
    let copied = match request.copy {
        Some(false) if device != tensor.device() => return Err(refuse("needs a copy to reach that device")),
        copy => copy == Some(true) || device != tensor.device(),
    };
    let versioned = request.max_version.is_some_and(|(major, _)| major >= MAJOR_VERSION);
    if tensor.is_read_only() && !copied && !versioned {
        return Err(refuse("is read-only, which only a consumer of DLPack 1 can be told"));
    }
    let tensor = if copied { py.detach(|| tensor.copy_to(device)).map_err(error)? } else { tensor };
    let flags = if copied { IS_COPIED } else { 0 } | if tensor.is_read_only() { READ_ONLY } else { 0 };
    let shape = &tensor.ty().shape;
    let lent = Lent {
        shape: shape.iter().map(|&size| size as i64).collect(),
        strides: dense_strides(shape),
        on_side_stream: request.stream.is_some_and(|stream| stream != LEGACY_STREAM),
        tensor,
    };
    if versioned {
        capsule::<Versioned>(py, lent, element, flags)
    } else {
        capsule::<Legacy>(py, lent, element, flags)
    }
}

/// What a description points to.
struct Lent {
    tensor: DeviceTensor,
    shape: Vec<i64>,
    strides: Vec<i64>,
    /// Whether the consumer works on a stream that Ingot's do not wait for.
    on_side_stream: bool,
}

/// A binding may write to the memory as soon as it is let go of, while the consumer's kernels may yet read
/// it.
impl Drop for Lent {
    fn drop(&mut self) {
        if self.on_side_stream {
            // A GPU that has failed runs nothing more, and the next call to it says so.
            _ = self.tensor.device().synchronize();
        }
    }
}

/// The consumer is given the address of the first field, which is also that of the whole.
#[repr(C)]
struct Export<M> {
    managed: M,
    lent: Lent,
}

fn capsule<M: Managed>(
    py: Python<'_>,
    lent: Lent,
    element: ElementType,
    flags: u64,
) -> PyResult<Bound<'_, PyAny>> {
    let (device_type, device_number) = device_code(lent.tensor.device());
    let description = Description {
        data: ptr::with_exposed_provenance_mut(lent.tensor.address()),
        device_type,
        device_number,
        rank: lent.shape.len() as i32,
        element,
        shape: lent.shape.as_ptr(),
        strides: lent.strides.as_ptr(),
        byte_offset: 0,
    };
    let export =
        Box::into_raw(Box::new(Export { managed: M::new(description, flags, Some(delete::<M>)), lent }));
    // SAFETY: the name is static, and the export is deleted once: here, by the capsule, or by its consumer.
    unsafe {
        let capsule = ffi::PyCapsule_New(export.cast(), M::NAME.as_ptr(), Some(delete_if_unused::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete::<M>(export.cast()))
    }
}

/// # Safety
/// `managed` is the start of an [`Export`], which is not used again.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

/// # Safety
/// `capsule` was made by [`capsule`], and is being destroyed.
unsafe extern "C" fn delete_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: under its first name, the capsule still owns its export.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}
