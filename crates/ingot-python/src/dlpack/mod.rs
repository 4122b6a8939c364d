//! Tensors that are shared with other libraries through DLPack 1, as the Python array API describes.

#![allow(unsafe_code)]

mod export;
mod import;

use std::ffi::{CStr, c_void};

pub(crate) use export::{Request, export};
pub(crate) use import::{device_of, import, is_spoken_by};
use ingot::{DType, DeviceKind};

const MAJOR_VERSION: u32 = 1;

/// The flags of a versioned tensor.
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// The types of device.
const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;

/// The emulator is an "extension device", with a number that no other library has reason to use.
const EMULATOR: (i32, i32) = (12, i32::from_be_bytes(*b"ingo"));

/// CUDA's legacy default stream. Ingot's own streams do nothing before the work that is queued on it.
const LEGACY_STREAM: i64 = 1;

/// A device's type and number.
pub(crate) fn device_code(device: DeviceKind) -> (i32, i32) {
    match device {
        DeviceKind::Cuda(ordinal) => (CUDA, ordinal as i32),
        DeviceKind::CudaEmulator => EMULATOR,
        _ => (CPU, 0),
    }
}

fn device_from(code: (i32, i32)) -> Option<DeviceKind> {
    match code {
        (CPU | PINNED, _) => Some(DeviceKind::Cpu),
        (CUDA, ordinal) => ordinal.try_into().ok().map(DeviceKind::Cuda),
        EMULATOR => Some(DeviceKind::CudaEmulator),
        _ => None,
    }
}

/// `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
struct ElementType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl ElementType {
    /// None for the types of under a byte, which DLPack packs and Ingot does not.
    fn of(dtype: DType) -> Option<Self> {
        let code = match dtype {
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => 0,
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => 1,
            DType::F16 | DType::F32 | DType::F64 => 2,
            DType::BF16 => 4,
            DType::Bool => 6,
            DType::F8E4M3Fn => 10,
            DType::F8E4M3Fnuz => 11,
            DType::F8E5M2 => 12,
            DType::F8E5M2Fnuz => 13,
            DType::F8E8M0 => 14,
            _ => return None,
        };
        Some(Self { code, bits: 8 * dtype.size() as u8, lanes: 1 })
    }
}

/// `DLTensor`.
#[repr(C)]
struct Description {
    data: *mut c_void,
    device_type: i32,
    device_number: i32,
    rank: i32,
    element: ElementType,
    shape: *const i64,
    /// In elements. Null stands for a dense, row-major tensor.
    strides: *const i64,
    byte_offset: u64,
}

type Deleter<T> = Option<unsafe extern "C" fn(*mut T)>;

/// `DLManagedTensor`.
#[repr(C)]
struct Legacy {
    description: Description,
    context: *mut c_void,
    deleter: Deleter<Self>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter<Self>,
    flags: u64,
    description: Description,
}

/// What a capsule points to.
trait Managed: Sized + 'static {
    /// The capsule's name, before and after a consumer has taken the tensor over.
    const NAME: &CStr;
    const USED_NAME: &CStr;

    fn new(description: Description, flags: u64, deleter: Deleter<Self>) -> Self;

    fn deleter(&self) -> Deleter<Self>;

    /// Its description and flags, unless it has a layout from a later major version.
    fn contents(&self) -> Option<(&Description, u64)>;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";

    fn new(description: Description, _: u64, deleter: Deleter<Self>) -> Self {
        Self { description, context: std::ptr::null_mut(), deleter }
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }

    fn contents(&self) -> Option<(&Description, u64)> {
        Some((&self.description, 0))
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";

    fn new(description: Description, flags: u64, deleter: Deleter<Self>) -> Self {
        Self { version: [MAJOR_VERSION, 1], context: std::ptr::null_mut(), deleter, flags, description }
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }

    fn contents(&self) -> Option<(&Description, u64)> {
        (self.version[0] == MAJOR_VERSION).then_some((&self.description, self.flags))
    }
}

/// The strides of a dense, row-major tensor.
fn dense_strides(shape: &[usize]) -> Vec<i64> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = (shape[axis].max(1) as i64).saturating_mul(strides[axis]);
    }
    strides
}
