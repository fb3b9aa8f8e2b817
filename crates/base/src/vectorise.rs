//! Runs plain loops with the widest vector instructions that the processor turns out to have.

/// Compiles `work` once for each instruction set, and runs the best version. Only inlined code is
/// compiled again, so mark the closure `#[inline(always)]` and keep its loops inside it.
#[inline(always)]
pub fn vectorise<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! run_if_supported {
            ($($feature:tt),+) => {{
                $(#[target_feature(enable = $feature)])+
                fn run<R>(work: impl FnOnce() -> R) -> R {
                    work()
                }
                if $(is_x86_feature_detected!($feature))&&+ {
                    // SAFETY: the processor has every feature that `run` is compiled for.
                    return unsafe { run(work) };
                }
            }};
        }
        run_if_supported!("avx512vpopcntdq", "avx512vbmi", "avx512vl", "popcnt");
        run_if_supported!("avx2", "popcnt");
    }
    work()
}
