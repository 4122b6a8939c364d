//! Non-maximum suppression.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ingot_graph::{Datum, Result, ensure};
use ingot_tensor::{DType, Tensor};

use crate::ops::Call;
use crate::ops::arrays::{cast, sort_key};

/// How many kept boxes a candidate is tested against at once.
const LANES: usize = 8;

/// A box with its corners in order.
#[derive(Clone, Copy)]
struct Rectangle {
    low: [f32; 2],
    high: [f32; 2],
}

impl Rectangle {
    fn new([a, b, c, d]: [f32; 4], is_centred: bool) -> Self {
        match is_centred {
            true => Self { low: [a - c / 2.0, b - d / 2.0], high: [a + c / 2.0, b + d / 2.0] },
            false => Self { low: [a.min(c), b.min(d)], high: [a.max(c), b.max(d)] },
        }
    }

    fn area(self) -> f32 {
        (self.high[0] - self.low[0]) * (self.high[1] - self.low[1])
    }
}

/// Kept boxes, laid out so that testing them vectorises. A lane that is not in use has no area, and overlaps nothing.
#[derive(Default)]
struct Block {
    low: [[f32; LANES]; 2],
    high: [[f32; LANES]; 2],
    area: [f32; LANES],
}

impl Block {
    fn set(&mut self, lane: usize, kept: Rectangle) {
        for axis in 0..2 {
            (self.low[axis][lane], self.high[axis][lane]) = (kept.low[axis], kept.high[axis]);
        }
        self.area[lane] = kept.area();
    }

    fn suppresses(&self, candidate: Rectangle, threshold: f32) -> bool {
        let exceeds = |lane: usize| {
            let [height, width] = [0, 1].map(|axis| {
                let (low, high) = (self.low[axis][lane], self.high[axis][lane]);
                (high.min(candidate.high[axis]) - low.max(candidate.low[axis])).max(0.0)
            });
            let shared = height * width;
            shared / (self.area[lane] + candidate.area() - shared) > threshold
        };
        (0..LANES).fold(false, |any, lane| any | exceeds(lane))
    }
}

pub fn non_max_suppression(call: &Call) -> Result<Vec<Datum>> {
    let (boxes, scores) = (cast(call.numbers(0)?, DType::F32)?, cast(call.numbers(1)?, DType::F32)?);
    let shape = scores.shape();
    let fits = shape.len() == 3 && boxes.shape()[..] == [shape[0], shape[2], 4];
    ensure!(fits, "the boxes {} do not fit the scores {shape}", boxes.shape());
    let optional = |index| call.tensor(index).map(|_| call.number(index)).transpose();
    let (limit, overlap) = (optional(2)?.unwrap_or(0.0) as usize, optional(3)?.unwrap_or(0.0) as f32);
    ensure!((0.0..=1.0).contains(&overlap), "iou_threshold must lie between 0 and 1, not {overlap}");
    let (floor, is_centred) =
        (optional(4)?.map(|floor| floor as f32), call.get_or("center_point_box", false)?);

    let (boxes, count) = (boxes.as_slice::<f32>()?.as_chunks().0, shape[2]);
    let (mut selected, mut candidates, mut blocks) = (Vec::new(), BinaryHeap::new(), Vec::<Block>::new());
    for (row, scores) in scores.as_slice::<f32>()?.chunks(count.max(1)).enumerate() {
        let (image, class) = (row / shape[1], row % shape[1]);
        let passing = scores
            .iter()
            .enumerate()
            .filter(|(_, score)| floor.map_or(!score.is_nan(), |floor| **score > floor));
        // A heap orders only as many candidates as are looked at. Of equal scores, the first wins.
        candidates.clear();
        candidates.extend(passing.map(|(index, &score)| (sort_key(score.into()), Reverse(index))));
        blocks.clear();
        let mut kept = 0;
        while kept < limit
            && let Some((_, Reverse(index))) = candidates.pop()
        {
            let candidate = Rectangle::new(boxes[image * count + index], is_centred);
            if !blocks.iter().any(|block| block.suppresses(candidate, overlap)) {
                blocks.resize_with(kept / LANES + 1, Block::default);
                blocks[kept / LANES].set(kept % LANES, candidate);
                selected.extend([image, class, index].map(|at| at as i64));
                kept += 1;
            }
        }
    }
    Ok(vec![Tensor::new([selected.len() / 3, 3], &selected)?.into()])
}
