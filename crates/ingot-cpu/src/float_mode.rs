//! A thread's mode of rounding and of flushing subnormals. Results would depend on which thread computed them if
//! the threads of one job differed in it.

pub(crate) fn get() -> u64 {
    #[allow(unused_mut, unused_assignments)]
    let mut mode = 0u64;
    #[cfg(target_arch = "x86_64")]
    {
        /// The bits that only record past exceptions.
        const FLAGS: u64 = 0x3f;
        // SAFETY: it stores the register in the low half of `mode`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
        mode &= !FLAGS;
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it only reads the register.
    unsafe {
        std::arch::asm!("mrs {}, fpcr", out(reg) mode, options(nomem, nostack, preserves_flags));
    }
    mode
}

/// Puts this thread in a mode that [`get`] gave on another.
pub(crate) fn adopt(mode: u64) {
    if mode != get() {
        // SAFETY: the thread that posted the job runs the same kernels in this mode.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack, readonly));
        }
        // SAFETY: as above.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!("msr fpcr, {}", in(reg) mode, options(nomem, nostack));
        }
    }
}
