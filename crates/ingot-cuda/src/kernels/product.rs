//! Matrix products and convolutions.

use ingot_tensor::DType;

use super::matrix::{Matrices, TILE_TEMPLATE, chunk};
use super::source::{Frame, Source, pack_width, stored};
use super::{Grid, Launch, Work};
use crate::Chip;

const TEMPLATES: &[&str] = &[TILE_TEMPLATE, include_str!("product.cuh")];

/// The bytes of one row of a tile's operands.
const ROW_BYTES: usize = 128;

/// How a product is cut up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The rows and columns of the result that a block computes.
    pub size: [usize; 2],
    /// How a block's warps are laid over them.
    pub warps: [usize; 2],
    /// How many steps along the depth shared memory holds.
    pub stages: usize,
    /// How many blocks share the depth. Each must get a step.
    pub split: usize,
}

/// From its rows and columns, its warps down and across, and its stages.
impl From<[usize; 5]> for Tile {
    fn from([rows, columns, down, across, stages]: [usize; 5]) -> Self {
        Self { size: [rows, columns], warps: [down, across], stages, split: 1 }
    }
}

impl Tile {
    pub(crate) fn threads(self) -> usize {
        32 * self.warps[0] * self.warps[1]
    }

    /// The shared memory of a block that takes so many steps.
    pub(crate) fn shared_bytes(self, steps: usize) -> usize {
        let [rows, columns] = self.size;
        (self.stages.min(steps) * (rows + columns) * ROW_BYTES).max(rows * (columns + 8) * size_of::<f32>())
    }

    /// How many blocks the registers of a multiprocessor hold, if each thread has 64 beside its sums.
    pub(crate) fn most_residents(self) -> usize {
        (65536 / (self.size[0] * self.size[1] + 64 * self.threads())).max(1)
    }

    /// Whether its warps multiply halves in groups of four.
    pub(crate) fn has_warp_groups(self, chip: &Chip) -> bool {
        chip.has_warp_groups() && self.warps[0].is_multiple_of(4)
    }
}

/// `left × rightᵀ` for each matrix of a batch, in tiles of `element`.
pub(crate) struct Product {
    pub(crate) name: &'static str,
    pub(crate) left: Matrices,
    pub(crate) right: Matrices,
    pub(crate) element: DType,
    /// Whether the results of the batch lie side by side, as the groups of a convolution do, or one below another.
    pub(crate) side_by_side: bool,
}

impl Product {
    pub(crate) fn multiply_adds(&self) -> u64 {
        (self.left.batch() * self.left.rows() * self.right.rows()) as u64 * self.left.depth() as u64
    }

    /// The steps that tiles take along the depth.
    pub(crate) fn steps(&self) -> usize {
        self.left.depth().div_ceil(8 * chunk(self.element))
    }

    /// Reads 0 and 1 are the two sides.
    pub(crate) fn launch(&self, work: &Work, right_is_constant: bool, tile: Tile, chip: &Chip) -> Launch {
        let Self { left, right, element, .. } = self;
        let (batch, rows, columns) = (left.batch(), left.rows(), right.rows());
        let [down, across] = [rows.div_ceil(tile.size[0]), columns.div_ceil(tile.size[1])];
        let mut source = Source::new(work);
        source.line(format_args!("using Element = {};", stored(*element)));
        source.constants([
            ("TILE_ROWS", tile.size[0]),
            ("TILE_COLUMNS", tile.size[1]),
            ("WARPS_DOWN", tile.warps[0]),
            ("WARPS_ACROSS", tile.warps[1]),
            ("STAGES", tile.stages),
            ("SPLIT", tile.split),
            ("RIGHT_IS_CONSTANT", right_is_constant.into()),
        ]);
        let by_groups = *element == DType::F16 && tile.has_warp_groups(chip);
        source.line(format_args!("#define BY_WARP_GROUPS {}", usize::from(by_groups)));
        source.constants([("LAG", (by_groups && tile.stages >= 4).into())]);
        if by_groups {
            source.line(group_product(tile.size[1] / tile.warps[1]));
        }
        source.matrices("Left", 0, left, *element);
        source.matrices("Right", 1, right, *element);
        let (batch_rows, batch_columns) = if self.side_by_side { (0, columns) } else { (rows, 0) };
        source.integers([
            ("steps", self.steps()),
            ("batch_rows", batch_rows),
            ("batch_columns", batch_columns),
        ]);
        source.divisors([("tiles_down", down), ("tiles_across", across)]);
        let width = pack_width(columns, work.write.dtype);
        source.tail("float", Frame { columns: columns.max(batch * batch_columns), width });
        let grid = Grid {
            clusters: batch * down * across,
            blocks: tile.split,
            threads: tile.threads(),
            shared_bytes: tile.shared_bytes(self.steps().div_ceil(tile.split)),
            // Gathering and float32 products hold more in registers.
            residents: tile
                .most_residents()
                .min(if *element == DType::F16 && left.has_whole_chunks(*element) { 5 } else { 3 }),
        };
        source.finish(self.name, TEMPLATES, grid)
    }
}

/// The instruction that four warps multiply with. It names each of a thread's sums, so it depends on the columns.
fn group_product(columns: usize) -> String {
    let sums = columns / 2;
    let list = |item: &dyn Fn(usize) -> String| (0..sums).map(item).collect::<Vec<_>>().join(", ");
    format!(
        "#ifdef WARP_GROUPS\n\
         INLINE void start_group_product(float (&s)[{}][8], u64 left, u64 right) {{\n    \
         asm volatile(\"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {{{}}}, %{sums}, %{}, 1, 1, 1, 0, 0;\"\n        \
         : {} : \"l\"(left), \"l\"(right));\n}}\n#endif",
        sums / 8,
        list(&|sum| format!("%{sum}")),
        sums + 1,
        list(&|sum| format!("\"+f\"(s[{}][{}])", sum / 8, sum % 8)),
    )
}
