//! The part of `cuda.h` that is used, under its own names. Its enums are plain integers here, since a later driver
//! may return any value.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_void};

use libloading::Library;

pub type Status = u32;
pub type Ordinal = i32;
pub type RawContext = *mut c_void;
pub type Stream = *mut c_void;
pub type MemoryPool = *mut c_void;
pub type Module = *mut c_void;
pub type Function = *mut c_void;

pub const SUCCESS: Status = 0;
pub const ERROR_OUT_OF_MEMORY: Status = 2;
pub const ERROR_NOT_INITIALIZED: Status = 3;
pub const ERROR_STUB_LIBRARY: Status = 34;
pub const ERROR_DEVICE_UNAVAILABLE: Status = 46;
pub const ERROR_NO_DEVICE: Status = 100;
const ERROR_NOT_FOUND: Status = 500;

pub const DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
pub const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
pub const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76;
pub const DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;
pub const DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: u32 = 115;
pub const CTX_SCHED_SPIN: u32 = 1;
pub const CTX_SCHED_MASK: u32 = 7;
pub const STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
pub const MEMHOSTALLOC_PORTABLE: u32 = 1;
pub const MEMHOSTALLOC_DEVICEMAP: u32 = 2;
pub const MEM_ALLOCATION_TYPE_PINNED: u32 = 1;
pub const MEM_HANDLE_TYPE_NONE: u32 = 0;
pub const MEM_LOCATION_TYPE_DEVICE: u32 = 1;
pub const MEMPOOL_ATTR_RELEASE_THRESHOLD: u32 = 4;
pub const POINTER_ATTRIBUTE_DEVICE_ORDINAL: u32 = 9;
pub const JIT_ERROR_LOG_BUFFER: u32 = 5;
pub const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;
pub const JIT_SPLIT_COMPILE: u32 = 34;
pub const FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: u32 = 1;
pub const FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;

#[repr(C)]
pub struct MemPoolProps {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location_type: u32,
    pub location_id: Ordinal,
    pub win32_security_attributes: *mut c_void,
    /// Later drivers have fields here, whose default is zero.
    pub reserved: [u8; 64],
}

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*);)+) => {
        /// The driver's functions. Streams are explicit, so none is the variant for per-thread streams.
        pub struct Api {
            $(pub $name: unsafe extern "system" fn($($type),*) -> Status,)+
            /// Those that the library lacks. Calling one fails.
            pub missing: Vec<&'static str>,
            _library: Library,
        }

        impl Api {
            /// # Safety
            ///
            /// `library` must be the driver.
            pub unsafe fn new(library: Library) -> Self {
                let mut missing = Vec::new();
                Self {
                    // SAFETY: each function has this signature in `cuda.h`, and the library stays open.
                    $($name: match unsafe { library.get(stringify!($name)) } {
                        Ok(function) => *function,
                        Err(_) => {
                            extern "system" fn absent($(_: $type),*) -> Status {
                                ERROR_NOT_FOUND
                            }
                            missing.push(stringify!($name));
                            absent
                        }
                    },)+
                    missing,
                    _library: library,
                }
            }
        }
    };
}

functions! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut i32);
    cuGetErrorString(status: Status, text: *mut *const c_char);

    cuDeviceGetCount(count: *mut i32);
    cuDeviceGet(device: *mut Ordinal, ordinal: i32);
    cuDeviceGetName(name: *mut c_char, room: i32, device: Ordinal);
    cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: Ordinal);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: Ordinal);

    cuDevicePrimaryCtxGetState(device: Ordinal, flags: *mut u32, active: *mut i32);
    cuDevicePrimaryCtxSetFlags_v2(device: Ordinal, flags: u32);
    cuDevicePrimaryCtxRetain(context: *mut RawContext, device: Ordinal);
    cuDevicePrimaryCtxRelease_v2(device: Ordinal);
    cuCtxGetCurrent(context: *mut RawContext);
    cuCtxSetCurrent(context: RawContext);
    cuCtxSynchronize();

    cuStreamCreate(stream: *mut Stream, flags: u32);
    cuStreamSynchronize(stream: Stream);
    cuThreadExchangeStreamCaptureMode(mode: *mut u32);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemHostAlloc(block: *mut *mut c_void, bytes: usize, flags: u32);
    cuMemFreeHost(block: *mut c_void);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemPoolCreate(pool: *mut MemoryPool, properties: *const MemPoolProps);
    cuMemPoolSetAttribute(pool: MemoryPool, attribute: u32, value: *mut c_void);
    cuMemPoolTrimTo(pool: MemoryPool, kept_bytes: usize);
    cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: MemoryPool, stream: Stream);
    cuMemFreeAsync(address: u64, stream: Stream);
    cuPointerGetAttribute(value: *mut c_void, attribute: u32, address: u64);

    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Stream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Stream);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Stream);
    cuMemsetD8Async(to: u64, byte: u8, bytes: usize, stream: Stream);

    cuModuleLoadDataEx(
        module: *mut Module, image: *const c_void, count: u32, options: *mut u32, values: *mut *mut c_void
    );
    cuModuleGetFunction(function: *mut Function, module: Module, name: *const c_char);
    cuFuncGetAttribute(value: *mut i32, attribute: u32, function: Function);
    cuFuncSetAttribute(function: Function, attribute: u32, value: i32);
    cuLaunchKernel(
        function: Function, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Stream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
}
