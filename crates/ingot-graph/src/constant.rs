use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use ingot_tensor::{Tensor, TensorType};
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::{Op, Result};

/// A 128-bit fingerprint. Within one model, equal keys mean equal things.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(u128);

impl Key {
    /// The fingerprint of everything that `value` hashes.
    pub fn of(value: impl Hash) -> Self {
        let mut hasher = SipHasher13::new();
        value.hash(&mut hasher);
        Self(hasher.finish128().as_u128())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// A weight that stays in its file until it is needed.
pub trait WeightSource: Send + Sync {
    /// Fills `bytes` from the dense, native-endian weight, from byte `start` on. Fails if the file has changed.
    ///
    /// `start` is a multiple of 4, and the bytes lie within the weight.
    fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()>;
}

/// How a constant's value is obtained.
pub enum Recipe {
    /// It is at hand.
    Literal(Arc<Tensor>),
    /// It is read from the model.
    Source(Arc<dyn WeightSource>),
    /// It is computed from other constants.
    Derived(Op, Vec<Constant>),
}

/// A value known before a graph runs, held as a [`Recipe`] so that compiling touches no weights.
///
/// Cloning is cheap, and constants with the same recipe are equal.
#[derive(Clone)]
pub struct Constant(Arc<Inner>, Role);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Operand,
    Table,
}

struct Inner {
    ty: TensorType,
    key: Key,
    depth: usize,
    largest_stored: usize,
    recipe: Recipe,
    value: OnceLock<Arc<Tensor>>,
}

impl Constant {
    /// A constant of at most this many bytes is small: cheap to compute while compiling, and to keep.
    pub const SMALL_BYTES: usize = 16 << 10;

    /// The longest chain of recipes that a graph builds, so that recursion over one is safe.
    pub const MAX_DEPTH: usize = 256;

    /// A constant with a given value.
    pub fn literal(tensor: impl Into<Arc<Tensor>>) -> Self {
        let tensor = tensor.into();
        let key = Key::of((0u8, tensor.ty(), tensor.bytes()));
        Self::new(tensor.ty().clone(), key, 0, Recipe::Literal(tensor))
    }

    /// A weight of a model. No other weight of that model may have the same `id`.
    pub fn source(ty: TensorType, id: u64, source: Arc<dyn WeightSource>) -> Self {
        Self::new(ty, Key::of((1u8, id)), 0, Recipe::Source(source))
    }

    /// The result of an operator on other constants. Nothing is computed yet.
    pub fn derived(op: Op, operands: Vec<Self>) -> Result<Self> {
        let ty = op.infer(&operands.iter().map(Self::ty).collect::<Vec<_>>())?;
        Ok(Self::derived_as(op, operands, ty))
    }

    /// As [`Self::derived`], where the result's type has been inferred already.
    pub(crate) fn derived_as(op: Op, operands: Vec<Self>, ty: TensorType) -> Self {
        let depth = operands.iter().map(|operand| operand.depth() + 1).max().unwrap_or(0);
        Self::new(ty, Key::of((2u8, &op, &operands)), depth, Recipe::Derived(op, operands))
    }

    fn new(ty: TensorType, key: Key, depth: usize, recipe: Recipe) -> Self {
        let largest_stored = match &recipe {
            Recipe::Derived(_, operands) => operands.iter().map(Self::largest_stored).max().unwrap_or(0),
            _ => ty.shape.elements(),
        };
        Self(
            Arc::new(Inner { ty, key, depth, largest_stored, recipe, value: OnceLock::new() }),
            Role::Operand,
        )
    }

    /// The same constant, from which a graph derives no others. Parts that differ from one graph to the next are
    /// then taken from one stored copy.
    #[must_use]
    pub fn as_table(&self) -> Self {
        Self(self.0.clone(), Role::Table)
    }

    /// Whether it came from [`Self::as_table`].
    pub fn is_table(&self) -> bool {
        self.1 == Role::Table
    }

    /// The value's type.
    pub fn ty(&self) -> &TensorType {
        &self.0.ty
    }

    /// The fingerprint of the recipe.
    pub fn key(&self) -> Key {
        self.0.key
    }

    /// The longest chain of derivations in the recipe.
    pub fn depth(&self) -> usize {
        self.0.depth
    }

    /// The elements of the largest literal or weight in the recipe.
    pub(crate) fn largest_stored(&self) -> usize {
        self.0.largest_stored
    }

    /// How the value is obtained.
    pub fn recipe(&self) -> &Recipe {
        &self.0.recipe
    }

    /// Whether the value takes at most [`Self::SMALL_BYTES`].
    pub fn is_small(&self) -> bool {
        self.ty().bytes() <= Self::SMALL_BYTES
    }

    /// The value, if it is a literal or has been [remembered](Self::remember).
    pub fn known(&self) -> Option<&Arc<Tensor>> {
        match self.recipe() {
            Recipe::Literal(tensor) => Some(tensor),
            _ => self.0.value.get(),
        }
    }

    /// Keeps the recipe's value, if it is small, so that it is not computed again.
    pub fn remember(&self, value: &Arc<Tensor>) {
        if self.is_small() {
            self.0.value.get_or_init(|| value.clone());
        }
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}: {}", self.ty())
    }
}
