//! Turns the recipes of a program's constants into the bytes that its kernels read.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ingot_graph::{Constant, Key, Op, Recipe, Result};
use ingot_program::{Blob, Memo};
use ingot_tensor::Layout;

use crate::call::Array;
use crate::kernels::gemm::Panels;
use crate::pool;

/// A constant, and the form that a kernel needs it in.
#[derive(Clone, Debug, Hash)]
pub(crate) enum Derivation {
    /// Dense, as it is.
    Plain(Constant),
    /// The matrices that a layout finds in it, each packed in panels.
    Packed(Constant, Layout, Panels),
}

/// The bytes of each derivation, and how many of them were not in the memo.
pub(crate) fn derive(
    derivations: &[Derivation],
    memo: &Memo,
    threads: usize,
) -> Result<(Vec<Arc<Blob>>, usize)> {
    let wanted: Vec<_> =
        derivations.iter().map(|derivation| (Key::of(derivation), derivation.bytes())).collect();
    memo.fetch(&wanted, |blanks| {
        let blanks: Vec<_> = blanks.into_iter().map(Mutex::new).collect();
        let failure = OnceLock::new();
        pool::run(threads, blanks.len(), &|task, _| {
            let (index, bytes) = &mut *blanks[task].lock().unwrap_or_else(PoisonError::into_inner);
            if failure.get().is_none()
                && let Err(error) = derivations[*index].fill(bytes)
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
            Self::Packed(_, layout, panels) => {
                layout.shape[..layout.shape.len() - 2].iter().product::<usize>()
                    * panels.len()
                    * size_of::<f32>()
            }
        }
    }

    fn fill(&self, bytes: &mut [u8]) -> Result<()> {
        match self {
            Self::Plain(constant) => match without_reshapes(constant).recipe() {
                Recipe::Source(source) => source.read(bytes)?,
                _ => bytes.copy_from_slice(ingot_reference::constant(constant)?.bytes()),
            },
            Self::Packed(constant, layout, panels) => {
                let (constant, layout) = without_transposes(constant, layout.clone());
                let tensor = ingot_reference::constant(constant)?;
                let values = tensor.as_slice::<f32>()?;
                assert!(layout.extent().start >= 0 && layout.extent().end as usize <= values.len());
                let matrices = Array { base: values.as_ptr().cast_mut(), layout: &layout };
                for (index, packed) in
                    bytemuck::cast_slice_mut(bytes).chunks_exact_mut(panels.len()).enumerate()
                {
                    // SAFETY: the layout lies in `values`, and `packed` is one matrix's panels.
                    unsafe { panels.pack(matrices.matrix(index), packed.as_mut_ptr(), 0..panels.count()) };
                }
            }
        }
        Ok(())
    }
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
        Some(source) if whole => {
            let mut back = by_stride.clone();
            by_stride.iter().enumerate().for_each(|(place, &axis)| back[axis] = place);
            without_transposes(&operands[0], source.permute(&back))
        }
        _ => (constant, layout),
    }
}
