//! Matrix products by cuBLASLt.
//!
//! It is column-major, so it is asked for the transposed result, `weights × xᵀ`.

use cudarc::cublaslt::sys::{self, cublasLtMatmulDescAttributes_t as Attribute, cublasStatus_t};
use ingot_graph::{Error, Result, UnaryOp};
use ingot_program::{Command, Operand};
use ingot_tensor::DType;

use super::libraries::call;
use super::{Owned, Status, create, output, pointer};
use crate::kernels::{Kernel, LibraryCall};
use crate::runtime::Address;

/// What the library asks for on Hopper.
const MAX_WORKSPACE_BYTES: u64 = 32 << 20;

impl Status for cublasStatus_t {
    fn check(self) -> Result<()> {
        self.result().map_err(|_| Error::Device(format!("cuBLASLt failed: {self:?}")))
    }
}

pub(super) struct Blas(Owned<sys::cublasLtHandle_t>);

pub(super) struct Product {
    operation: Owned<sys::cublasLtMatmulDesc_t>,
    /// Of the weights, of x and of the result.
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
    pub(super) workspace_bytes: usize,
}

unsafe fn set<T>(operation: sys::cublasLtMatmulDesc_t, attribute: Attribute, value: T) -> Result<()> {
    // SAFETY: the library checks the size against the attribute's.
    unsafe {
        call!(CUBLAS_LT.cublasLtMatmulDescSetAttribute(
            operation,
            attribute,
            (&raw const value).cast(),
            size_of::<T>()
        ))
    }
}

impl Blas {
    pub(super) fn new() -> Result<Self> {
        // SAFETY: the library is loaded.
        unsafe {
            create(
                |handle| call!(CUBLAS_LT.cublasLtCreate(handle)),
                |object| call!(CUBLAS_LT.cublasLtDestroy(object)),
            )
        }
        .map(Self)
    }

    pub(super) fn plan(&self, call: &LibraryCall, command: &Command<Kernel>) -> Result<Product> {
        use sys::cublasLtEpilogue_t::*;
        use sys::cublasLtMatmulPreferenceAttributes_t::*;
        use sys::cudaDataType::{CUDA_R_16F, CUDA_R_32F};
        const TRANSPOSED: i32 = 1;
        const ALIGNMENT: u32 = 16;
        let epilogue = match call.activation {
            None => CUBLASLT_EPILOGUE_BIAS,
            Some(UnaryOp::GeluTanh) => CUBLASLT_EPILOGUE_GELU_BIAS,
            Some(_) => CUBLASLT_EPILOGUE_RELU_BIAS,
        };
        // SAFETY: each object is made with its destructor, and each attribute has its documented type.
        unsafe {
            let layout = |view: &Operand| {
                let dtype = if view.dtype == DType::F16 { CUDA_R_16F } else { CUDA_R_32F };
                let [rows, columns] = [0, 1].map(|axis| view.layout.shape[axis] as u64);
                let make = |layout| {
                    call!(CUBLAS_LT.cublasLtMatrixLayoutCreate(layout, dtype, columns, rows, columns as i64))
                };
                create(make, |object| call!(CUBLAS_LT.cublasLtMatrixLayoutDestroy(object)))
            };
            let layouts = [layout(&command.reads[1])?, layout(&command.reads[0])?, layout(&command.write)?];
            // Unlike its FAST_TF32 sibling, this computes float32 in float32.
            let compute = sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
            let operation = create(
                |made| call!(CUBLAS_LT.cublasLtMatmulDescCreate(made, compute, CUDA_R_32F)),
                |object| call!(CUBLAS_LT.cublasLtMatmulDescDestroy(object)),
            )?;
            set(operation.get(), Attribute::CUBLASLT_MATMUL_DESC_TRANSA, TRANSPOSED)?;
            set(operation.get(), Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;

            let wishes = create(
                |made| call!(CUBLAS_LT.cublasLtMatmulPreferenceCreate(made)),
                |object| call!(CUBLAS_LT.cublasLtMatmulPreferenceDestroy(object)),
            )?;
            let wish = |attribute, value: &[u8]| {
                call!(CUBLAS_LT.cublasLtMatmulPreferenceSetAttribute(
                    wishes.get(),
                    attribute,
                    value.as_ptr().cast(),
                    value.len()
                ))
            };
            wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &MAX_WORKSPACE_BYTES.to_ne_bytes())?;
            // The parts of a split product are summed in float32, in a fixed order.
            let reduction = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
            wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &reduction.to_ne_bytes())?;
            for operand in [
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
            ] {
                wish(operand, &ALIGNMENT.to_ne_bytes())?;
            }
            let ([a, b, d], mut found) = (layouts.each_ref().map(Owned::get), 0);
            let best = output(|best| {
                let status = call!(CUBLAS_LT.cublasLtMatmulAlgoGetHeuristic(
                    self.0.get(),
                    operation.get(),
                    a,
                    b,
                    d,
                    d,
                    wishes.get(),
                    1,
                    best,
                    &mut found
                ));
                if found == 0 {
                    status.and(cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED.check())
                } else {
                    status
                }
            })?;
            Ok(Product { operation, layouts, algorithm: best.algo, workspace_bytes: best.workspaceSize })
        }
    }

    /// # Safety
    /// The addresses are those of the product's command, and no other thread launches it.
    pub(super) unsafe fn launch(
        &self,
        product: &Product,
        addresses: &[Address],
        stream: cudarc::driver::sys::CUstream,
    ) -> Result<()> {
        let ([x, weights, bias, residual, result, workspace], kept) = LibraryCall::operands(addresses);
        let ([a, b, d], operation) = (product.layouts.each_ref().map(Owned::get), product.operation.get());
        // SAFETY: the caller's promise.
        unsafe {
            set(operation, Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
            call!(CUBLAS_LT.cublasLtMatmul(
                self.0.get(),
                operation,
                std::ptr::from_ref(&1f32).cast(),
                pointer(weights),
                a,
                pointer(x),
                b,
                (&raw const kept).cast(),
                pointer(residual),
                d,
                pointer(result),
                d,
                &product.algorithm,
                pointer(workspace),
                product.workspace_bytes,
                stream.cast()
            ))
        }
    }
}
