//! How a kernel is declared, and what the host knows about it.

use core::marker::PhantomData;

/// One file of `kernels-rs/ptx`: a header, and then kernels that share no code.
#[derive(Debug)]
pub struct Module {
    pub name: &'static str,
    /// `sm_80` runs on every later card too; `sm_90a` on Hopper alone.
    pub architecture: &'static str,
    pub ptx: &'static str,
}

/// A kernel without its job's type.
#[derive(Debug)]
pub struct Entry {
    pub name: &'static str,
    pub module: &'static Module,
    pub max_threads: u32,
    /// Runs one thread on the host, given a pointer to the job. Present with the `simulator` feature.
    pub body: Option<unsafe fn(*const ())>,
}

const KERNEL_START: &str = ".visible .entry ";

impl Entry {
    fn code(&self) -> &'static str {
        let is_own = |code: &&str| code.strip_prefix(self.name).is_some_and(|rest| rest.starts_with('('));
        self.module.ptx.split(KERNEL_START).find(is_own).unwrap_or_default()
    }
}

/// The pieces of a PTX file that has only these kernels.
/// All modules start alike, but for their architecture.
pub fn joint_ptx<'a>(kernels: &'a [&Entry]) -> impl Iterator<Item = &'static str> + 'a {
    let latest = kernels.iter().map(|kernel| kernel.module).max_by_key(|module| module.architecture);
    let header = latest.and_then(|module| module.ptx.split(KERNEL_START).next());
    header.into_iter().chain(kernels.iter().flat_map(|kernel| [KERNEL_START, kernel.code()]))
}

/// A kernel whose only parameter is a `Job`.
pub struct Kernel<Job> {
    pub entry: Entry,
    pub job: PhantomData<fn(Job)>,
}

#[cfg(feature = "simulator")]
#[macro_export]
macro_rules! host_body {
    ($body:path, $job:ty) => {
        // SAFETY: a launch passes a pointer to the kernel's own job type.
        Some(|job| $body(unsafe { &*job.cast::<$job>() }))
    };
}

#[cfg(not(feature = "simulator"))]
#[macro_export]
macro_rules! host_body {
    ($body:path, $job:ty) => {
        None
    };
}

/// Declares the kernels of the module `ptx/NAME.ARCHITECTURE.ptx`.
///
/// `threads` is the largest block, and `blocks` how many of those must fit a multiprocessor, which caps
/// the registers. Their product is at most 1,536, which every card holds. Rust has no attribute for either, so
/// they travel to xtask as a comment in the PTX.
#[macro_export]
macro_rules! kernels {
    (
        module $module:literal for $architecture:literal;
        $($(#[$doc:meta])* $constant:ident: $name:ident($job:ty) = $body:path, threads $threads:literal, blocks $blocks:literal;)+
    ) => {
        #[cfg(not(target_arch = "nvptx64"))]
        static MODULE: $crate::kernel::Module = $crate::kernel::Module {
            name: $module,
            architecture: $architecture,
            ptx: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/ptx/", $module, ".", $architecture, ".ptx")),
        };
        $(
            // Checks the body's type, and counts as its use in builds that do not run it.
            const _: fn(&$job) = $body;

            $(#[$doc])*
            #[cfg(not(target_arch = "nvptx64"))]
            pub static $constant: $crate::kernel::Kernel<$job> = $crate::kernel::Kernel {
                entry: $crate::kernel::Entry {
                    name: stringify!($name),
                    module: &MODULE,
                    max_threads: $threads,
                    body: $crate::host_body!($body, $job),
                },
                job: core::marker::PhantomData,
            };

            #[cfg(all(target_arch = "nvptx64", ptx_module = $module))]
            core::arch::global_asm!(concat!("// launch-bounds ", stringify!($name), " ", $threads, " ", $blocks));

            #[cfg(all(target_arch = "nvptx64", ptx_module = $module))]
            const _: () = {
                #[unsafe(export_name = stringify!($name))]
                extern "ptx-kernel" fn entry(job: $job) {
                    $body(&job)
                }
            };
        )+
    };
}

/// Calls a closure with each number, for a loop over registers that is too long for the compiler to unroll.
#[macro_export]
macro_rules! unrolled {
    ($body:ident: $($index:literal)+) => {
        $($body($index);)+
    };
}
