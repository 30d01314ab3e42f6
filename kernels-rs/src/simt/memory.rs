//! Typed addresses in global and shared memory.
//!
//! A value of 1, 2, 4, 8 or 16 bytes moves in one instruction, and must be aligned to its size. A value of
//! 32 bytes moves in two.

use core::marker::PhantomData;

use bytemuck::Pod;

use super::{Atomic, Space, raw};

fn read<T: Pod>(space: Space, address: u64) -> T {
    const { assert!(matches!(size_of::<T>(), 1 | 2 | 4 | 8 | 16 | 32)) };
    let mut words = [[0; 4]; 2];
    for part in 0..size_of::<T>().div_ceil(16) {
        words[part] = raw::load(space, address + 16 * part as u64, size_of::<T>().min(16));
    }
    // SAFETY: `words` is at least as large as `T`, for which any bytes are valid.
    unsafe { core::mem::transmute_copy(&words) }
}

fn write<T: Pod>(space: Space, address: u64, value: T) {
    const { assert!(matches!(size_of::<T>(), 1 | 2 | 4 | 8 | 16 | 32)) };
    let mut words = [[0u32; 4]; 2];
    // SAFETY: `words` is at least as large as `T`, which has no padding.
    unsafe { words.as_mut_ptr().cast::<T>().write_unaligned(value) };
    for part in 0..size_of::<T>().div_ceil(16) {
        raw::store(space, address + 16 * part as u64, size_of::<T>().min(16), words[part]);
    }
}

macro_rules! address_type {
    ($name:ident, $address:ty, $space:expr) => {
        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T> $name<T> {
            pub const fn at(address: $address) -> Self {
                Self(address, PhantomData)
            }

            pub const fn address(self) -> $address {
                self.0
            }

            pub const fn cast<U>(self) -> $name<U> {
                $name::at(self.0)
            }

            /// The address `count` elements further on.
            pub fn offset(self, count: impl Into<$address>) -> Self {
                Self::at(self.0 + count.into() * size_of::<T>() as $address)
            }
        }

        impl<T: Pod> $name<T> {
            pub fn load(self, index: impl Into<$address>) -> T {
                read($space, self.offset(index).0.into())
            }

            pub fn store(self, index: impl Into<$address>, value: T) {
                write($space, self.offset(index).0.into(), value);
            }
        }

        impl $name<u32> {
            pub fn atomic(self, index: impl Into<$address>, update: Atomic, value: u32) -> u32 {
                raw::atomic($space, self.offset(index).0.into(), 4, update, value.into()) as u32
            }
        }

        impl $name<u64> {
            pub fn atomic(self, index: impl Into<$address>, update: Atomic, value: u64) -> u64 {
                raw::atomic($space, self.offset(index).0.into(), 8, update, value)
            }
        }
    };
}

/// An address in device memory.
#[repr(transparent)]
pub struct Global<T>(u64, PhantomData<fn() -> T>);
address_type!(Global, u64, Space::Global);

impl<T> Global<T> {
    /// Stands for an optional array that is absent.
    pub const NULL: Self = Self::at(0);

    pub const fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Starts bringing the 128 bytes around this address into the L2 cache.
    pub fn prefetch(self) {
        raw::prefetch(self.0);
    }
}

impl<T: Pod> Global<T> {
    /// Loads through the read-only cache: no thread may write the value while this kernel runs.
    pub fn read(self, index: impl Into<u64>) -> T {
        read(Space::ReadOnly, self.offset(index).0)
    }
}

impl Global<u32> {
    /// Loads a word that other blocks update. What they wrote before a fence and that update is then visible.
    pub fn acquire(self) -> u32 {
        raw::acquire(self.0)
    }
}

/// An address in the block's shared memory.
#[repr(transparent)]
pub struct Shared<T>(u32, PhantomData<fn() -> T>);
address_type!(Shared, u32, Space::Shared);

impl<T> Shared<T> {
    /// The start of the memory that the launch asked for, aligned to 1,024 bytes.
    pub fn base() -> Self {
        Self::at(raw::shared_base())
    }
}
