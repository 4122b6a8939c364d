//! Conversions of element type that lose nothing.

use ingot::{DType, Element, Error, Result, Tensor, TensorType, TensorView, with_element};

/// The type that holds values of `dtype` in a numpy file. Such a file cannot name the types of `ml_dtypes`.
pub(super) fn stored_type(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_in_numpy() => dtype,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I8,
    }
}

/// The same values in another type. One that the type cannot hold is an error.
pub(super) fn exactly(values: TensorView<'_>, dtype: DType) -> Result<Tensor> {
    let mut converted = Tensor::zeros(TensorType::new(dtype, values.shape()))?;
    with_element!(dtype, T => {
        for (element, value) in converted.as_mut_slice::<T>()?.iter_mut().zip(values.to_f64()) {
            *element = T::narrow(value);
            let kept = element.widen();
            if kept != value && !(kept.is_nan() && value.is_nan()) {
                return Err(Error::Argument(format!("{dtype} cannot hold {value} exactly")));
            }
        }
    });
    Ok(converted)
}
