//! Convolutions by cuDNN.

use cudarc::cudnn::sys::{self, cudnnDataType_t as DataType, cudnnStatus_t};
use ingot_graph::{Error, Result, WindowAxis};
use ingot_program::Command;
use ingot_tensor::DType;

use super::libraries::call;
use super::{Owned, Status, create, output, pointer};
use crate::kernels::{Kernel, LibraryCall};
use crate::runtime::Address;

/// The one algorithm that takes every tail. It sums in a fixed order and, unlike Winograd's, spreads no NaN.
const ALGORITHM: sys::cudnnConvolutionFwdAlgo_t =
    sys::cudnnConvolutionFwdAlgo_t::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;

impl Status for cudnnStatus_t {
    fn check(self) -> Result<()> {
        self.result().map_err(|_| Error::Device(format!("cuDNN failed: {self:?}")))
    }
}

pub(super) struct Dnn(Owned<sys::cudnnHandle_t>);

pub(super) struct Convolution {
    /// Of the image, the bias and the result.
    tensors: [Owned<sys::cudnnTensorDescriptor_t>; 3],
    filters: Owned<sys::cudnnFilterDescriptor_t>,
    operation: Owned<sys::cudnnConvolutionDescriptor_t>,
    activation: Owned<sys::cudnnActivationDescriptor_t>,
    pub(super) workspace_bytes: usize,
}

impl Dnn {
    pub(super) fn new(stream: cudarc::driver::sys::CUstream) -> Result<Self> {
        // SAFETY: the library is loaded, and the stream lives as long as the handle.
        unsafe {
            let handle = create(
                |handle| call!(CUDNN.cudnnCreate(handle)),
                |object| call!(CUDNN.cudnnDestroy(object)),
            )?;
            call!(CUDNN.cudnnSetStream(handle.get(), stream.cast()))?;
            Ok(Self(handle))
        }
    }

    pub(super) fn plan(
        &self,
        window: &[WindowAxis],
        call: &LibraryCall,
        command: &Command<Kernel>,
    ) -> Result<Convolution> {
        use sys::cudnnActivationMode_t::{CUDNN_ACTIVATION_IDENTITY, CUDNN_ACTIVATION_RELU};
        use sys::cudnnTensorFormat_t::CUDNN_TENSOR_NHWC as CHANNELS_LAST;
        let (dtype, math) = match command.write.dtype {
            DType::F16 => (DataType::CUDNN_DATA_HALF, sys::cudnnMathType_t::CUDNN_TENSOR_OP_MATH),
            // This rules out TF32.
            _ => (DataType::CUDNN_DATA_FLOAT, sys::cudnnMathType_t::CUDNN_FMA_MATH),
        };
        let sizes = |shape: &[usize]| [0, 3, 1, 2].map(|axis| shape[axis] as i32);
        let result = &command.write.layout.shape;
        // SAFETY: each object is made with its destructor.
        unsafe {
            let tensor = |shape: &[usize]| {
                let tensor = create(
                    |made| call!(CUDNN.cudnnCreateTensorDescriptor(made)),
                    |object| call!(CUDNN.cudnnDestroyTensorDescriptor(object)),
                )?;
                let [n, c, h, w] = sizes(shape);
                call!(CUDNN.cudnnSetTensor4dDescriptor(tensor.get(), CHANNELS_LAST, dtype, n, c, h, w))
                    .map(|()| tensor)
            };
            let tensors =
                [tensor(&command.reads[0].layout.shape)?, tensor(&[1, 1, 1, result[3]])?, tensor(result)?];

            let filters = create(
                |made| call!(CUDNN.cudnnCreateFilterDescriptor(made)),
                |object| call!(CUDNN.cudnnDestroyFilterDescriptor(object)),
            )?;
            let [k, c, h, w] = sizes(&command.reads[1].layout.shape);
            call!(CUDNN.cudnnSetFilter4dDescriptor(filters.get(), dtype, CHANNELS_LAST, k, c, h, w))?;

            let operation = create(
                |made| call!(CUDNN.cudnnCreateConvolutionDescriptor(made)),
                |object| call!(CUDNN.cudnnDestroyConvolutionDescriptor(object)),
            )?;
            let [down, across] = [0, 1].map(|axis| {
                [window[axis].pad[0], window[axis].stride, window[axis].dilation].map(|n| n as i32)
            });
            call!(CUDNN.cudnnSetConvolution2dDescriptor(
                operation.get(),
                down[0],
                across[0],
                down[1],
                across[1],
                down[2],
                across[2],
                sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION,
                DataType::CUDNN_DATA_FLOAT
            ))?;
            call!(CUDNN.cudnnSetConvolutionMathType(operation.get(), math))?;

            let activation = create(
                |made| call!(CUDNN.cudnnCreateActivationDescriptor(made)),
                |object| call!(CUDNN.cudnnDestroyActivationDescriptor(object)),
            )?;
            let mode =
                if call.activation.is_some() { CUDNN_ACTIVATION_RELU } else { CUDNN_ACTIVATION_IDENTITY };
            call!(CUDNN.cudnnSetActivationDescriptor(
                activation.get(),
                mode,
                sys::cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN,
                0.0
            ))?;
            let [x, _, y] = tensors.each_ref().map(Owned::get);
            let workspace_bytes = output(|bytes| {
                call!(CUDNN.cudnnGetConvolutionForwardWorkspaceSize(
                    self.0.get(),
                    x,
                    filters.get(),
                    operation.get(),
                    y,
                    ALGORITHM,
                    bytes
                ))
            })?;
            Ok(Convolution { tensors, filters, operation, activation, workspace_bytes })
        }
    }

    /// # Safety
    /// The addresses are those of the convolution's command.
    pub(super) unsafe fn launch(&self, convolution: &Convolution, addresses: &[Address]) -> Result<()> {
        let ([x, weights, bias, residual, result, workspace], kept) = LibraryCall::operands(addresses);
        let [x_tensor, bias_tensor, result_tensor] = convolution.tensors.each_ref().map(Owned::get);
        // SAFETY: the caller's promise.
        unsafe {
            call!(CUDNN.cudnnConvolutionBiasActivationForward(
                self.0.get(),
                std::ptr::from_ref(&1f32).cast(),
                x_tensor,
                pointer(x),
                convolution.filters.get(),
                pointer(weights),
                convolution.operation.get(),
                ALGORITHM,
                pointer(workspace),
                convolution.workspace_bytes,
                (&raw const kept).cast(),
                result_tensor,
                pointer(residual),
                bias_tensor,
                pointer(bias),
                convolution.activation.get(),
                result_tensor,
                pointer(result)
            ))
        }
    }
}
