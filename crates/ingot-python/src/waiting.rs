//! Long work without the GIL.

use std::time::{Duration, Instant};

use ingot::Check;
use pyo3::prelude::*;

use crate::error::error;

/// How often work takes the GIL to let Python handle a signal, such as Ctrl-C.
const SIGNAL_PERIOD: Duration = Duration::from_millis(100);

/// Does `work` without the GIL. An exception from a signal handler fails its check, and is raised.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(Check<'_>) -> ingot::Result<T> + Send,
) -> PyResult<T> {
    let (mut checked, mut raised) = (None, None);
    let mut check = || {
        let now = Instant::now();
        if now - *checked.get_or_insert(now) >= SIGNAL_PERIOD {
            raised = Python::try_attach(|py| py.check_signals().err()).flatten();
            checked = None;
        }
        if raised.is_some() { Err(ingot::Error::Argument("the run was interrupted".into())) } else { Ok(()) }
    };
    let result = py.detach(|| work(&mut check));
    raised.map_or_else(|| result.map_err(error), Err)
}
