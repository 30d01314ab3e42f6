//! Memory on a device: owned, pinned or mapped.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use warpnear_kernels::simt::Global;

use crate::accelerator::Accelerator;
use crate::fallible::try_vec;
use crate::mapping::{Mapping, let_go, pieces};
use crate::spare::Spare;
use crate::{Device, Error, Result};

fn out_of_memory<T>(device: &Device, len: usize) -> Error {
    Error::out_of_memory(device, len.saturating_mul(size_of::<T>()))
}

/// An array on a device, which it keeps alive. On a card it comes from, and returns to, a pool.
pub struct Buffer<T> {
    device: Device,
    len: usize,
    /// The values, on the CPU.
    host: Spare<T>,
    /// Where the values are on an accelerator or in a mapping; zero when there are none.
    address: u64,
    /// Whether that address is of the host's memory.
    is_pinned: bool,
    /// The file that has the values, until one is written.
    mapping: Option<Arc<Mapping>>,
}

impl<T: Pod> Buffer<T> {
    /// Memory that must be written before it is read.
    pub fn unwritten(device: &Device, len: usize) -> Result<Self> {
        Self::allocate(device, len, false)
    }

    /// The same, but a card keeps it in the host's memory, which its kernels reach over the bus.
    pub fn pinned(device: &Device, len: usize) -> Result<Self> {
        Self::allocate(device, len, !device.is_cpu())
    }

    fn allocate(device: &Device, len: usize, is_pinned: bool) -> Result<Self> {
        let lack = || {
            if is_pinned { out_of_memory::<T>(&Device::cpu(), len) } else { out_of_memory::<T>(device, len) }
        };
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
        let bytes = bytes.filter(|_| device.ledger().permits_allocation()).ok_or_else(lack)?;
        let (host, address) = match device.accelerator() {
            None => (try_vec(len)?, 0),
            Some(_) if bytes == 0 => (Vec::new(), 0),
            Some(card) if is_pinned => (Vec::new(), card.allocate_on_host(bytes)?.ok_or_else(lack)?),
            Some(card) => (Vec::new(), card.allocate(bytes, device.scratch_budget())?.ok_or_else(lack)?),
        };
        let buffer =
            Self { device: device.clone(), len, host: host.into(), address, is_pinned, mapping: None };
        device.ledger().credit(buffer.device_bytes());
        Ok(buffer)
    }

    /// Memory with every byte set to `byte`.
    pub fn filled(device: &Device, len: usize, byte: u8) -> Result<Self> {
        let mut buffer = Self::unwritten(device, len)?;
        buffer.fill(byte)?;
        Ok(buffer)
    }

    /// A copy of `values`.
    pub fn from_slice(device: &Device, values: &[T]) -> Result<Self> {
        let mut buffer = Self::unwritten(device, values.len())?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    /// `values` themselves on the CPU, else a copy.
    pub fn from_vec(device: &Device, values: Vec<T>) -> Result<Self> {
        if !device.is_cpu() {
            return Self::from_slice(device, &values);
        }
        device.ledger().credit(size_of_val(values.as_slice()));
        let (device, len) = (device.clone(), values.len());
        Ok(Self { device, len, host: values.into(), address: 0, is_pinned: false, mapping: None })
    }

    /// `values` where they lie in a [`Mapping`], on the CPU. They are copied before any is written.
    pub fn mapped(device: &Device, values: &[T]) -> Self {
        let mapping = Mapping::holding(values);
        assert!(device.is_cpu() && mapping.is_some(), "only the CPU reads a mapped file");
        let address = values.as_ptr().expose_provenance() as u64;
        Self {
            device: device.clone(),
            len: values.len(),
            host: Vec::new().into(),
            address,
            is_pinned: false,
            mapping,
        }
    }

    /// This buffer if it is on `device`, else a copy that `copy` keeps.
    pub fn on<'a>(&'a self, device: &Device, copy: &'a mut Option<Self>) -> Result<&'a Self> {
        if self.device == *device {
            return Ok(self);
        }
        Ok(copy.insert(Self::from_vec(device, self.to_vec()?)?))
    }

    /// Copies mapped values into memory. Afterwards a write cannot run out of that.
    pub fn own(&mut self) -> Result<()> {
        if self.mapping.is_some() {
            *self = self.copy_of(0..self.len)?;
        }
        Ok(())
    }

    /// The elements of a buffer on the CPU.
    pub fn host_mut(&mut self) -> &mut [T] {
        assert!(self.device.is_cpu(), "a device buffer is not host memory");
        self.own().expect("a mapped buffer is owned before it is written");
        &mut self.host
    }

    /// The address of the first value, to write through.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        if self.device().is_cpu() { self.host_mut().as_mut_ptr() } else { self.global().address() as _ }
    }

    /// Sets every byte.
    pub fn fill(&mut self, byte: u8) -> Result<()> {
        self.fill_range(0..self.len, byte)
    }

    /// Sets every byte of some elements.
    pub fn fill_range(&mut self, range: Range<usize>, byte: u8) -> Result<()> {
        let to = self.address_of(&range);
        match self.card() {
            // SAFETY: `address_of` has checked the range.
            Some(card) => unsafe { card.fill(to, byte, range.len() * size_of::<T>())? },
            None if range.is_empty() => {}
            None => bytemuck::cast_slice_mut(&mut self.host_mut()[range]).fill(byte),
        }
        Ok(())
    }

    /// Overwrites the elements from `start` on.
    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        let to = self.address_of(&(start..start + values.len()));
        match self.card() {
            // SAFETY: `address_of` has checked the range.
            Some(card) => unsafe { card.upload(bytemuck::cast_slice(values), to)? },
            None if values.is_empty() => {}
            None => self.host_mut()[start..][..values.len()].copy_from_slice(values),
        }
        Ok(())
    }

    /// Overwrites the elements from `start` on with a range of another buffer on the same device.
    pub fn copy_from(&mut self, start: usize, source: &Self, range: Range<usize>) -> Result<()> {
        assert_eq!(self.device, source.device);
        let (from, to) = (source.address_of(&range), self.address_of(&(start..start + range.len())));
        match self.card() {
            _ if range.is_empty() => {}
            // SAFETY: `address_of` has checked both ranges, and they are in different buffers.
            Some(card) => unsafe { card.copy(from, to, range.len() * size_of::<T>())? },
            None if source.mapping.is_some() => {
                let (from, to) = (&source.host()[range], &mut self.host_mut()[start..]);
                for piece in pieces(from.len(), size_of::<T>()) {
                    let piece = piece?;
                    to[piece.clone()].copy_from_slice(&from[piece.clone()]);
                    let_go(&from[piece]);
                }
            }
            None => self.host_mut()[start..][..range.len()].copy_from_slice(&source.host[range]),
        }
        Ok(())
    }

    /// A range of the elements, on the same device.
    pub fn copy_of(&self, range: Range<usize>) -> Result<Self> {
        let mut copy = Self::unwritten(&self.device, range.len())?;
        copy.copy_from(0, self, range).map(|()| copy)
    }

    /// A range of the elements, once this thread's work on the device is done.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<T>> {
        let from = self.address_of(&range);
        let mut values = try_vec(range.len())?;
        match self.card() {
            // SAFETY: `address_of` has checked the range.
            Some(card) => unsafe { card.download(from, bytemuck::cast_slice_mut(&mut values))? },
            None if range.is_empty() => {}
            None => values.copy_from_slice(&self.host()[range]),
        }
        Ok(values)
    }

    /// Every element, once this thread's work on the device is done.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.read(0..self.len)
    }

    fn address_of(&self, range: &Range<usize>) -> u64 {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} of {} elements", self.len);
        self.address + (range.start * size_of::<T>()) as u64
    }
}

impl<T> Buffer<T> {
    /// Where the buffer lives.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size in bytes.
    pub fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// What it takes of its device's own memory.
    pub fn device_bytes(&self) -> usize {
        if self.is_pinned || self.mapping.is_some() { 0 } else { self.bytes() }
    }

    /// The file that has its values, if one does.
    pub fn mapping(&self) -> Option<&Mapping> {
        self.mapping.as_deref()
    }

    /// The address for a kernel's job.
    pub fn global(&self) -> Global<T> {
        assert!(!self.device.is_cpu(), "a host buffer has no device address");
        Global::at(self.address)
    }

    /// The elements of a buffer on the CPU.
    #[inline]
    pub fn host(&self) -> &[T] {
        assert!(self.device.is_cpu(), "a device buffer is not host memory");
        match self.mapping {
            None => &self.host,
            // SAFETY: these were a slice within the mapping, which is kept.
            Some(_) => unsafe {
                std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address as usize), self.len)
            },
        }
    }

    /// The address of the first value, on the buffer's device.
    pub fn as_ptr(&self) -> *const T {
        if self.device().is_cpu() { self.host().as_ptr() } else { self.global().address() as _ }
    }

    /// The accelerator that holds this buffer's memory, if it has any there.
    fn card(&self) -> Option<&dyn Accelerator> {
        self.device.accelerator().filter(|_| self.address != 0)
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        self.device.ledger().debit(self.device_bytes());
        if let Some(card) = self.card() {
            // SAFETY: this buffer owns the allocation. Other threads' calls that borrowed it have returned,
            // and so have waited for their work.
            unsafe {
                match self.is_pinned {
                    true => card.free_on_host(self.address, self.bytes()),
                    false => card.free(self.address, self.bytes()),
                }
            }
        }
    }
}
