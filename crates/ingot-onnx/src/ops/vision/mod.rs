//! Operators of detection and geometry: sampling at given positions, regions and boxes.

mod boxes;
mod decode;
mod grid;
mod patches;
mod regions;
mod sample;

use super::{Operator, host, op};

pub const OPERATORS: &[Operator] = &[
    op("AffineGrid", 2, grid::affine_grid).with("align_corners").decided_by(&[1]),
    op("Col2Im", 3, patches::col2im).with("dilations pads strides").decided_by(&[1, 2]),
    op("DeformConv", 5, patches::deform_conv)
        .with("dilations group kernel_shape offset_group pads strides")
        .widened()
        .refusing("more than 6 spatial axes"),
    op("GridSample", 2, grid::grid_sample)
        .with("align_corners mode padding_mode")
        .refusing("more than 6 spatial axes"),
    host("ImageDecoder", 1, decode::image_decoder).with("pixel_format").refusing("JPEG 2000"),
    host("MaxRoiPool", 2, regions::max_roi_pool).with("pooled_shape spatial_scale"),
    host("NonMaxSuppression", 5, boxes::non_max_suppression).with("center_point_box"),
    host("RoiAlign", 3, regions::roi_align)
        .with("coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale")
        .refusing("`sampling_ratio` above 256"),
];
