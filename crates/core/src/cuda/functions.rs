//! Kernels, loaded on first use. The card's context must be current for every call.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr::{from_ref, null_mut, without_provenance_mut};
use std::sync::{Mutex, PoisonError, RwLock};

use cust::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as DYNAMIC_BYTES,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as STATIC_BYTES,
};
use cust::sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
use cust::sys::{CUfunction, CUmodule, CUresult};
use warpnear_kernels::kernel::{Entry, Module};

use super::driver::{Handle, call, describe, status};
use crate::{Error, Result};

/// Both maps are keyed by the address of a static.
pub struct Functions {
    shared_bytes: u32,
    /// Locked apart from `functions`, so that other threads launch while the driver compiles.
    modules: Mutex<BTreeMap<usize, Handle<CUmodule>>>,
    functions: RwLock<BTreeMap<usize, Handle<CUfunction>>>,
}

impl Functions {
    /// Every kernel may ask for up to `shared_bytes` of shared memory.
    pub fn new(shared_bytes: u32) -> Self {
        Self { shared_bytes, modules: Mutex::default(), functions: RwLock::default() }
    }

    pub fn get(&self, kernel: &'static Entry) -> Result<CUfunction> {
        let key = from_ref(kernel).addr();
        if let Some(function) = self.functions.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(function.0);
        }
        let function = self.load(kernel)?;
        self.functions.write().unwrap_or_else(PoisonError::into_inner).insert(key, Handle(function));
        Ok(function)
    }

    #[cold]
    fn load(&self, kernel: &'static Entry) -> Result<CUfunction> {
        let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        let key = from_ref(kernel.module).addr();
        let module = match modules.get(&key) {
            Some(module) => module.0,
            None => modules.entry(key).or_insert(Handle(compile(kernel.module)?)).0,
        };
        let action = format!("load {} from the module {}", kernel.name, kernel.module.name);
        let (name, mut function, mut taken) = (format!("{}\0", kernel.name), null_mut(), 0);
        call!(&action, cuModuleGetFunction(&mut function, module, name.as_ptr().cast()))?;
        call!(&action, cuFuncGetAttribute(&mut taken, STATIC_BYTES, function))?;
        call!(&action, cuFuncSetAttribute(function, DYNAMIC_BYTES, self.shared_bytes as i32 - taken))?;
        Ok(function)
    }
}

fn compile(module: &Module) -> Result<CUmodule> {
    tracing::debug!("loading the kernels of {} for {}", module.name, module.architecture);
    let (ptx, mut log, mut loaded) = (format!("{}\0", module.ptx), [0u8; 2048], null_mut());
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
    let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
    match status!(cuModuleLoadDataEx(&mut loaded, ptx.as_ptr().cast(), 2, options, values)) {
        CUresult::CUDA_SUCCESS => Ok(loaded),
        failure => {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Err(Error::Device {
                action: format!("compile the module {}", module.name),
                reason: format!("{} {log}", describe(failure)).trim_end().to_owned(),
            })
        }
    }
}
