use std::fmt::Display;

use ingot_tensor::{OutOfMemory, TensorError};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be read, compiled or run. Each message names its cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file is missing, unreadable, damaged, or has changed since it was opened.
    #[error("{0}")]
    File(String),
    /// The model breaks its format's rules, or cannot work on the shapes and values that it was given.
    #[error("{0}")]
    Invalid(String),
    /// The model is valid, but needs something that Ingot lacks.
    #[error("{0}")]
    Unsupported(String),
    /// The caller's inputs or options do not fit the model.
    #[error("{0}")]
    Argument(String),
    /// The job needs more memory than there is.
    #[error("{0}")]
    Memory(String),
    /// A device, its driver or a library that it needs is missing or has failed.
    #[error("{0}")]
    Device(String),
    /// One of Ingot's own checks on itself failed.
    #[error("internal error, please report it: {0}")]
    Internal(String),
}

impl Error {
    /// Says where the error arose, ahead of its message.
    #[must_use]
    pub fn within(mut self, place: impl Display) -> Self {
        let (Self::File(message)
        | Self::Invalid(message)
        | Self::Unsupported(message)
        | Self::Argument(message)
        | Self::Memory(message)
        | Self::Device(message)
        | Self::Internal(message)) = &mut self;
        *message = format!("{place}: {message}");
        self
    }
}

impl From<OutOfMemory> for Error {
    fn from(error: OutOfMemory) -> Self {
        Self::Memory(error.to_string())
    }
}

impl From<TensorError> for Error {
    fn from(error: TensorError) -> Self {
        match error {
            TensorError::OutOfMemory(_) | TensorError::TooLarge(_) => Self::Memory(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
