//! Turns the recipes of a program's constants into the bytes that its kernels read.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ingot_graph::{Constant, Key, Op, Recipe, Result};
use ingot_program::{Blob, Memo};
use ingot_tensor::Layout;

use crate::call::{Array, matrices};
use crate::isa::Level;
use crate::kernels::gemm::Panels;
use crate::kernels::winograd::TileSize;
use crate::schedule::inverse;
use crate::{Cpu, pool};

/// A constant, and the form that a kernel needs it in.
#[derive(Clone, Debug, Hash)]
pub(crate) enum Derivation {
    /// Dense, as it is.
    Plain(Constant),
    /// The matrices that a layout finds in it, each packed in panels.
    Packed(Constant, Layout, Panels),
    /// The nine matrices of a 3×3 kernel's taps, transformed to one for each point, and packed.
    Winograd(Constant, Layout, Panels, TileSize),
}

/// The bytes of each derivation, and how many of them were not in the memo.
pub(crate) fn derive(derivations: &[Derivation], memo: &Memo, cpu: Cpu) -> Result<(Vec<Arc<Blob>>, usize)> {
    let wanted: Vec<_> =
        derivations.iter().map(|derivation| (Key::of(derivation), derivation.bytes())).collect();
    memo.fetch(&wanted, |blanks| {
        let blanks: Vec<_> = blanks.into_iter().map(Mutex::new).collect();
        let failure = OnceLock::new();
        pool::run(cpu.threads, blanks.len(), &|task, _| {
            let (index, bytes) = &mut *blanks[task].lock().unwrap_or_else(PoisonError::into_inner);
            if failure.get().is_none()
                && let Err(error) = derivations[*index].fill(cpu.level, bytes)
            {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    })
}

impl Derivation {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Plain(constant) => constant.ty().bytes(),
            Self::Packed(_, layout, panels) => matrices(layout)[0] * panels.len() * size_of::<f32>(),
            Self::Winograd(_, _, panels, size) => size.points() * panels.len() * size_of::<f32>(),
        }
    }

    fn fill(&self, level: Level, bytes: &mut [u8]) -> Result<()> {
        match self {
            Self::Plain(constant) => match without_reshapes(constant).recipe() {
                Recipe::Source(source) => source.read(bytes)?,
                _ => bytes.copy_from_slice(ingot_reference::constant(constant)?.bytes()),
            },
            Self::Packed(constant, layout, panels) => {
                pack(constant, layout, *panels, bytemuck::cast_slice_mut(bytes))?
            }
            Self::Winograd(constant, layout, panels, size) => {
                let mut taps = vec![0.0; 9 * panels.len()];
                pack(constant, layout, *panels, &mut taps)?;
                size.transform_weights(level, &taps, bytemuck::cast_slice_mut(bytes));
            }
        }
        Ok(())
    }
}

fn pack(constant: &Constant, layout: &Layout, panels: Panels, packed: &mut [f32]) -> Result<()> {
    let (constant, layout) = without_transposes(constant, layout.clone());
    let tensor = ingot_reference::constant(constant)?;
    let values = tensor.as_slice::<f32>()?;
    assert!(layout.extent().start >= 0 && layout.extent().end as usize <= values.len());
    assert_eq!(matrices(&layout), [packed.len() / panels.len(), panels.depth, panels.columns]);
    let source = Array { base: values.as_ptr().cast_mut(), layout: &layout };
    // Panel by panel, because the matrices of a kernel's taps are interleaved in the source.
    for panel in 0..panels.count() {
        for (index, packed) in packed.chunks_exact_mut(panels.len()).enumerate() {
            // SAFETY: the layout lies in `values`, and `packed` is one matrix's panels.
            unsafe { panels.pack(source.matrix(index), packed.as_mut_ptr(), panel..panel + 1) };
        }
    }
    Ok(())
}

fn without_reshapes(constant: &Constant) -> &Constant {
    match constant.recipe() {
        Recipe::Derived(Op::Reshape(_), operands) => without_reshapes(&operands[0]),
        _ => constant,
    }
}

/// The same elements as `layout` finds in `constant`, found before a last transposition if strides can do that.
fn without_transposes(constant: &Constant, layout: Layout) -> (&Constant, Layout) {
    let constant = without_reshapes(constant);
    let Recipe::Derived(Op::Transpose(order), operands) = constant.recipe() else {
        return (constant, layout);
    };
    let mut by_stride: Vec<usize> = (0..layout.shape.len()).collect();
    by_stride.sort_by_key(|&axis| -layout.strides[axis]);
    let stored = layout.permute(&by_stride);
    let whole = stored.is_dense() && stored.shape.elements() == constant.ty().shape.elements();
    match Layout::dense(&operands[0].ty().shape).permute(order).reshape(&stored.shape) {
        Some(source) if whole => without_transposes(&operands[0], source.permute(&inverse(&by_stride))),
        _ => (constant, layout),
    }
}
