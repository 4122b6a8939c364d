//! Borrows another library's tensor.

use std::slice;

use ingot::{DType, DeviceKind, DeviceTensor, TensorType};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};

use super::{
    Description, ElementType, LEGACY_STREAM, Legacy, MAJOR_VERSION, Managed, READ_ONLY, Versioned,
    dense_strides, device_from,
};
use crate::error::error;

/// Whether `value` is a capsule, or offers one.
pub(crate) fn is_spoken_by(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(value.is_instance_of::<PyCapsule>() || value.hasattr(intern!(value.py(), "__dlpack__"))?)
}

/// Where a producer says that its tensor lies.
pub(crate) fn device_of(producer: &Bound<'_, PyAny>) -> PyResult<DeviceKind> {
    device(producer.call_method0(intern!(producer.py(), "__dlpack_device__"))?.extract()?)
}

fn device(code: (i32, i32)) -> PyResult<DeviceKind> {
    device_from(code).ok_or_else(|| {
        error(format!("the tensor lies on DLPack's device {code:?}; move it to the CPU or a CUDA GPU"))
    })
}

/// Shares the memory of a producer's tensor, or takes over that of a capsule.
pub(crate) fn import(value: &Bound<'_, PyAny>) -> PyResult<DeviceTensor> {
    if !is_spoken_by(value)? {
        return Err(error(format!("{} is no tensor: it has no __dlpack__", value.get_type().name()?)));
    }
    let capsule = if value.is_instance_of::<PyCapsule>() { value.clone() } else { request(value)? };
    let taken = take::<Versioned>(&capsule).or_else(|| take::<Legacy>(&capsule));
    taken.unwrap_or_else(|| Err(error("the capsule holds no DLPack tensor, or has been used already")))
}

fn request<'py>(producer: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let (py, keywords) = (producer.py(), PyDict::new(producer.py()));
    if let DeviceKind::Cuda(_) = device_of(producer)? {
        keywords.set_item("stream", LEGACY_STREAM)?;
    }
    let ask = || producer.call_method(intern!(py, "__dlpack__"), (), Some(&keywords));
    keywords.set_item("max_version", (MAJOR_VERSION, 1))?;
    let capsule = match ask() {
        // This is how the standard has a consumer find a producer from before versions.
        Err(refusal) if refusal.is_instance_of::<PyTypeError>(py) => {
            keywords.del_item("max_version").and_then(|()| ask())
        }
        capsule => capsule,
    };
    capsule.map_err(|cause| error(format!("the tensor cannot be shared: {cause}")))
}

/// Gives a tensor back to its producer when it is dropped.
struct Loan<M: Managed>(*mut M);

// SAFETY: DLPack lets any thread call a deleter, with or without the GIL, and nothing else is done with this.
unsafe impl<M: Managed> Send for Loan<M> {}
// SAFETY: as above.
unsafe impl<M: Managed> Sync for Loan<M> {}

impl<M: Managed> Drop for Loan<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is valid until this call, which is the only one.
        unsafe {
            if let Some(delete) = (*self.0).deleter() {
                delete(self.0);
            }
        }
    }
}

/// None unless the capsule is an unused one of this kind.
fn take<M: Managed>(capsule: &Bound<'_, PyAny>) -> Option<PyResult<DeviceTensor>> {
    // SAFETY: these calls take any object. A capsule of this name points to an `M`, and renaming it makes
    // that ours.
    let loan = unsafe {
        if ffi::PyCapsule_IsValid(capsule.as_ptr(), M::NAME.as_ptr()) == 0 {
            return None;
        }
        let managed = ffi::PyCapsule_GetPointer(capsule.as_ptr(), M::NAME.as_ptr());
        ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED_NAME.as_ptr());
        Loan::<M>(managed.cast())
    };
    Some(adopt(capsule.py(), loan))
}

fn adopt<M: Managed>(py: Python<'_>, loan: Loan<M>) -> PyResult<DeviceTensor> {
    // SAFETY: the loan keeps it valid.
    let contents = unsafe { &*loan.0 }.contents();
    let (description, flags) =
        contents.ok_or_else(|| error("the tensor is of a later DLPack than version 1"))?;
    let (ty, device) =
        (dense_type(description)?, device((description.device_type, description.device_number))?);
    let address = description.data.expose_provenance().wrapping_add(description.byte_offset as usize);
    // SAFETY: the producer promises this memory until the loan ends. As with an array, it is for the user not
    // to write to it during a call that reads it.
    py.detach(|| unsafe { DeviceTensor::adopt(ty, device, address, flags & READ_ONLY != 0, Box::new(loan)) })
        .map_err(error)
}

fn dense_type(description: &Description) -> PyResult<TensorType> {
    let element = description.element;
    let dtype = DType::ALL.iter().copied().find(|&dtype| ElementType::of(dtype) == Some(element));
    let dtype = dtype.ok_or_else(|| error(format!("Ingot has no type for DLPack's {element:?}")))?;
    let damaged = || error("the tensor's DLPack description has an impossible shape");
    let rank = usize::try_from(description.rank).map_err(|_| damaged())?;
    let per_axis = |list: *const i64| match rank {
        0 => Some(&[][..]),
        // SAFETY: the producer promises a number for each axis, where it gives a list.
        _ => (!list.is_null()).then(|| unsafe { slice::from_raw_parts(list, rank) }),
    };
    let sizes = per_axis(description.shape).ok_or_else(damaged)?.iter().map(|&size| usize::try_from(size));
    let shape: Vec<_> = sizes.collect::<Result<_, _>>().map_err(|_| damaged())?;
    if let Some(strides) = per_axis(description.strides).filter(|_| !shape.contains(&0))
        && (0..rank).zip(dense_strides(&shape)).any(|(axis, dense)| shape[axis] > 1 && strides[axis] != dense)
    {
        return Err(error(format!(
            "a tensor of shape {shape:?} with strides {strides:?} cannot be shared; make it contiguous first"
        )));
    }
    Ok(TensorType::new(dtype, shape))
}
