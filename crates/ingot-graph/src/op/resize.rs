use smallvec::{SmallVec, smallvec};

use crate::Float;

/// How a value between elements is estimated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Interpolation {
    /// One element.
    Nearest(Rounding),
    /// Two elements on each axis.
    Linear,
    /// Four elements on each axis, by Keys' kernel.
    Cubic {
        /// The kernel's slope at 1, usually −0.75.
        coefficient: Float,
        /// Taps past the edge are dropped and the rest reweighted, instead of reading the edge.
        exclude_outside: bool,
    },
}

/// Which element is nearest to a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
}

/// Where output index `i` lies in the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coordinates {
    /// `(i + 1/2) / scale − 1/2`.
    HalfPixel,
    /// As `HalfPixel`, but centred when the size was rounded.
    HalfPixelSymmetric,
    /// `(i + 1/2) / scale`.
    HalfPixelUnshifted,
    /// The first and last elements coincide.
    AlignCorners,
    /// `i / scale`.
    Asymmetric,
}

/// How one axis is resized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResizeAxis {
    /// The new size.
    pub size: usize,
    /// The factor, where it is not the ratio of the sizes.
    pub scale: Option<Float>,
    /// Where the new elements lie.
    pub coordinates: Coordinates,
}

impl ResizeAxis {
    /// The input indices and weights that make output `index`, for an input axis of `len` elements.
    pub fn taps(self, interpolation: Interpolation, index: usize, len: usize) -> SmallVec<[(usize, f64); 4]> {
        let position = self.position(index as f64, len as f64);
        let clamp = |at: f64| at.clamp(0.0, len as f64 - 1.0);
        let (below, fraction) = (position.floor(), position - position.floor());
        match interpolation {
            Interpolation::Nearest(rounding) => {
                let up = match rounding {
                    Rounding::HalfDown => fraction > 0.5,
                    Rounding::HalfUp => fraction >= 0.5,
                    Rounding::Down => false,
                    Rounding::Up => fraction > 0.0,
                };
                smallvec![(clamp(below + f64::from(up)) as usize, 1.0)]
            }
            Interpolation::Linear => match (clamp(below) as usize, clamp(position.ceil()) as usize) {
                (first, second) if first == second => smallvec![(first, 1.0)],
                (first, second) => smallvec![(first, 1.0 - fraction), (second, fraction)],
            },
            Interpolation::Cubic { coefficient, exclude_outside } => {
                let taps = [-1.0, 0.0, 1.0, 2.0]
                    .into_iter()
                    .filter(|step| !exclude_outside || clamp(below + step) == below + step)
                    .map(|step| (clamp(below + step) as usize, keys(coefficient.0.into(), fraction - step)));
                let total: f64 = taps.clone().map(|(_, weight)| weight).sum();
                taps.map(|(at, weight)| (at, weight / total)).collect()
            }
        }
    }

    /// Where output `index` lies on an input axis of `len` elements.
    pub fn position(self, index: f64, len: f64) -> f64 {
        let size = self.size as f64;
        // Multiplying before dividing keeps positions that are exact ties exact.
        // A scale is only as precise as float32, and so is a quotient by it: 3 / 0.6 is 5, not just below.
        let blur = |at: f64| if at < f64::from(1 << 20) { f64::from(at as f32) } else { at };
        let unscale = |at: f64| self.scale.map_or(at * len / size, |scale| blur(at / f64::from(scale.0)));
        match self.coordinates {
            Coordinates::HalfPixel => unscale(index + 0.5) - 0.5,
            Coordinates::HalfPixelSymmetric => (len - unscale(size)) / 2.0 + unscale(index + 0.5) - 0.5,
            Coordinates::HalfPixelUnshifted => unscale(index + 0.5),
            Coordinates::AlignCorners => index * (len - 1.0) / (size - 1.0).max(1.0),
            Coordinates::Asymmetric => unscale(index),
        }
    }
}

/// Keys' cubic convolution kernel, for distances up to 2.
fn keys(a: f64, distance: f64) -> f64 {
    match distance.abs() {
        x if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        x => (((x - 5.0) * x + 8.0) * x - 4.0) * a,
    }
}
