//! numpy arrays as tensors and back, without copies.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::{ptr, slice};

use ingot::{DType, DeviceTensor, Shape, Tensor, TensorType, TensorView};
use numpy::npyffi::{self, NpyTypes};
use numpy::{PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::error::error;

/// numpy's description of an element type.
pub(crate) fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; _];
    let known = KNOWN[dtype as usize].get_or_try_init(py, || {
        if !dtype.is_in_numpy() {
            // Importing it teaches numpy the name.
            py.import("ml_dtypes").map_err(|_| error(format!("numpy has no {dtype}; install ml_dtypes")))?;
        }
        PyArrayDescr::new(py, dtype.name()).map(Bound::unbind)
    })?;
    Ok(known.bind(py).clone())
}

pub(crate) fn element_type(descriptor: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    // numpy's letter for a kind of type is the first of its name. Asking for the name itself is slow.
    let (kind, size) = (descriptor.kind(), descriptor.itemsize());
    let plain = |dtype: &DType| dtype.is_in_numpy() && dtype.name().as_bytes()[0] == kind;
    if descriptor.num() < npyffi::NPY_TYPES::NPY_USERDEF as c_int {
        DType::ALL.iter().copied().find(|dtype| plain(dtype) && dtype.size() == size)
    } else {
        let name = descriptor.to_string();
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }
}

/// An array that is dense, aligned and native-endian: the caller's own where possible, else a copy.
pub(crate) struct Input<'py> {
    array: Bound<'py, PyUntypedArray>,
    dtype: DType,
    /// Copied, since another thread may reshape the array while the GIL is released.
    shape: Shape,
}

impl<'py> Input<'py> {
    /// Takes an array, or whatever `numpy.asarray` makes one of. `name` is the input's, for errors.
    pub(crate) fn new(name: &str, value: &Bound<'py, PyAny>) -> PyResult<Self> {
        static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = value.py();
        let as_array = || AS_ARRAY.import(py, "numpy", "asarray");
        let mut array: Bound<'py, PyUntypedArray> = match value.cast() {
            Ok(array) => array.clone(),
            Err(_) => as_array()?
                .call1((value,))
                .map_err(|cause| error(format!("input {name:?} is not an array: {cause}")))?
                .cast_into()?,
        };
        let given = array.dtype();
        let dtype = element_type(&given).ok_or_else(|| {
            error(format!("input {name:?} has the wrong type: {given} is not a float, integer or boolean"))
        })?;
        if !array.is_c_contiguous() || !array.is_aligned() || given.is_native_byteorder() == Some(false) {
            array = as_array()?
                .call1((array,))?
                .call_method1("astype", (descriptor(py, dtype)?, "C"))?
                .cast_into()?;
        }
        Ok(Self { shape: array.shape().into(), dtype, array })
    }

    pub(crate) fn view(&self) -> PyResult<TensorView<'_>> {
        let bytes = match self.shape.elements() * self.dtype.size() {
            0 => &[],
            // SAFETY: the array is dense, so `data` points to `len` bytes, and `self` keeps it alive. As with
            // numpy's own routines, the caller must not write to or resize an array during a call that reads
            // it.
            len => unsafe {
                let fields = npyffi::_PyArray_GET_ITEM_DATA(self.array.as_array_ptr());
                slice::from_raw_parts((*fields).data.cast(), len)
            },
        };
        TensorView::from_bytes(self.dtype, &self.shape, bytes).map_err(error)
    }
}

/// Keeps the memory of a tensor alive, as the `base` of its array.
#[pyclass(frozen, module = "ingot")]
struct OutputMemory(#[expect(dead_code, reason = "it is held only to be dropped")] Tensor);

/// The same, for memory that others may hold too.
#[pyclass(frozen, module = "ingot")]
struct SharedMemory(#[expect(dead_code, reason = "it is held only to be dropped")] DeviceTensor);

/// An array that takes over the tensor's memory.
pub(crate) fn into_array(py: Python<'_>, mut tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let (ty, data) = (tensor.ty().clone(), tensor.bytes_mut().as_mut_ptr());
    // SAFETY: the buffer is on the heap, where it stays in place, untouched by Rust.
    unsafe {
        array_over(ty, data, npyffi::NPY_ARRAY_WRITEABLE, Bound::new(py, OutputMemory(tensor))?.into_any())
    }
}

/// An array that shares the memory of a tensor on the host.
pub(crate) fn shared_array(py: Python<'_>, tensor: DeviceTensor) -> PyResult<Bound<'_, PyAny>> {
    let ty = tensor.with_view(|view| view.ty()).map_err(error)?;
    let data = ptr::with_exposed_provenance_mut(tensor.address());
    let flags = if tensor.is_read_only() { 0 } else { npyffi::NPY_ARRAY_WRITEABLE };
    // SAFETY: the tensor has a view, so it is on the host, and its memory never moves.
    unsafe { array_over(ty, data, flags, Bound::new(py, SharedMemory(tensor))?.into_any()) }
}

/// # Safety
/// `data` is a dense buffer of this type for as long as `memory` lives.
unsafe fn array_over(
    mut ty: TensorType,
    data: *mut u8,
    flags: c_int,
    memory: Bound<'_, PyAny>,
) -> PyResult<Bound<'_, PyAny>> {
    let (py, shape) = (memory.py(), &mut ty.shape);
    let descriptor = descriptor(py, ty.dtype)?;
    // SAFETY: `memory` is dropped with the array. A tensor's sizes fit `npy_intp`, which has the layout of
    // `usize`. numpy takes over the references to the descriptor and to `memory`, whether or not a call
    // succeeds.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_mut_ptr().cast(),
            ptr::null_mut(),
            data.cast(),
            flags,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
