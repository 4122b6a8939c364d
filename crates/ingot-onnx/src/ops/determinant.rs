//! Determinants, by elimination with partial pivoting.

use ingot_graph::{Datum, Result, ensure};
use ingot_tensor::DType;

use super::Call;
use super::arrays::{cast, result_as, sort_key, zeros};

pub fn det(call: &Call) -> Result<Vec<Datum>> {
    let x = call.numbers(0)?;
    let (batch, sides) = x.shape().split_at(x.shape().len().saturating_sub(2));
    ensure!(sides.len() == 2 && sides[0] == sides[1], "{} holds no square matrices", x.shape());
    let (mut matrices, mut y) = (cast(x, DType::F64)?.into_owned(), zeros(DType::F64, batch)?);
    let (elements, area) = (matrices.as_mut_slice()?, sides[0] * sides[0]);
    for (index, y) in y.as_mut_slice()?.iter_mut().enumerate() {
        *y = eliminate(&mut elements[index * area..][..area], sides[0]);
    }
    result_as(y, x.dtype())
}

fn eliminate(matrix: &mut [f64], side: usize) -> f64 {
    let mut rows: Vec<_> = matrix.chunks_mut(side.max(1)).collect();
    let mut product = 1.0;
    for column in 0..side {
        let largest = (column..side).max_by_key(|&row| sort_key(rows[row][column].abs())).unwrap_or(column);
        rows.swap(column, largest);
        let (done, below) = rows.split_at_mut(column + 1);
        let pivot = &done[column][column..];
        product *= if largest == column { pivot[0] } else { -pivot[0] };
        for row in below.iter_mut().filter(|_| pivot[0] != 0.0) {
            let factor = row[column] / pivot[0];
            row[column..].iter_mut().zip(pivot).for_each(|(element, above)| *element -= factor * above);
        }
    }
    product
}
