//! Conversions of element type that lose no more than they must.

use ingot::{DType, Element, Error, Result, Tensor, TensorType, TensorView, with_element};

/// The type that holds values of `dtype` in a numpy file. Such a file cannot name the types of `ml_dtypes`.
pub(super) fn stored_type(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_in_numpy() => dtype,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I8,
    }
}

/// The nearest values of a type. One that is outside an integer type's range is an error.
pub(super) fn rounded(values: &[f64], ty: TensorType) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(ty)?;
    with_element!(tensor.dtype(), T => store::<T>(tensor.as_mut_slice()?.iter_mut(), values.iter().copied()))
        .map_err(|value| Error::Argument(format!("{value} does not fit {}", tensor.dtype())))?;
    Ok(tensor)
}

/// Rounds values into elements. It stops at one that is outside an integer type's range, and returns that.
pub(super) fn store<'a, T: Element>(
    elements: impl Iterator<Item = &'a mut T>,
    values: impl Iterator<Item = f64>,
) -> Result<(), f64> {
    for (element, value) in elements.zip(values) {
        let value = if T::DTYPE.is_float() { value } else { value.round() };
        *element = T::narrow(value);
        if !T::DTYPE.is_float() && element.widen() != value {
            return Err(value);
        }
    }
    Ok(())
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
