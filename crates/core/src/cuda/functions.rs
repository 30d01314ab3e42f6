//! Kernels, loaded on first use. The card's context must be current for every call.

use std::collections::BTreeMap;
use std::ptr::{from_ref, null_mut};
use std::sync::{Mutex, PoisonError, RwLock};

use warpnear_kernels::kernel::Entry;

use super::api::{
    FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as DYNAMIC_BYTES,
    FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as STATIC_BYTES, Function,
};
use super::compiler::compile;
use super::driver::{Handle, call};
use crate::Result;

pub struct Functions {
    shared_bytes: u32,
    /// Locked apart from `functions`, so that other threads launch while the driver compiles.
    compiling: Mutex<()>,
    /// By the address of the kernel's static.
    functions: RwLock<BTreeMap<usize, Handle<Function>>>,
}

fn key(kernel: &'static Entry) -> usize {
    from_ref(kernel).addr()
}

impl Functions {
    /// Every kernel may ask for up to `shared_bytes` of shared memory.
    pub fn new(shared_bytes: u32) -> Self {
        Self { shared_bytes, compiling: Mutex::default(), functions: RwLock::default() }
    }

    fn loaded(&self, kernel: &'static Entry) -> Option<Function> {
        self.functions
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&key(kernel))
            .map(|function| function.0)
    }

    pub fn get(&self, kernel: &'static Entry) -> Result<Function> {
        loop {
            match self.loaded(kernel) {
                Some(function) => return Ok(function),
                None => self.load(&[kernel])?,
            }
        }
    }

    /// Loads those that are not loaded yet, together.
    pub fn load(&self, kernels: &[&'static Entry]) -> Result<()> {
        let missing = || kernels.iter().copied().filter(|kernel| self.loaded(kernel).is_none());
        if missing().next().is_none() {
            return Ok(());
        }
        let _turn = self.compiling.lock().unwrap_or_else(PoisonError::into_inner);
        let missing: Vec<_> = missing().collect();
        if missing.is_empty() {
            return Ok(());
        }
        let module = compile(&missing)?;
        for kernel in missing {
            let (action, name) = (format!("load {}", kernel.name), format!("{}\0", kernel.name));
            let (mut function, mut taken) = (null_mut(), 0);
            call!(&action, cuModuleGetFunction(&mut function, module, name.as_ptr().cast()))?;
            call!(&action, cuFuncGetAttribute(&mut taken, STATIC_BYTES, function))?;
            call!(&action, cuFuncSetAttribute(function, DYNAMIC_BYTES, self.shared_bytes as i32 - taken))?;
            self.functions
                .write()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(key(kernel), Handle(function));
        }
        Ok(())
    }
}
