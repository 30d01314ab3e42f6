//! Refusing an index that cannot fit, before any long work, and saying what would.

use std::ops::Add;

use crate::{Device, Error, Result, free_memory, host_memory};

/// Less than this, or than a sixteenth of the scratch budget, fails soon enough by itself.
const LEAST_CHECKED: usize = 64 << 20;

/// What is offered leaves one part in this many for spare room, up to the bytes that follow.
const SPARE: usize = 8;
const MOST_SPARE_BYTES: usize = 1 << 30;

/// The bytes of an index.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    /// On its device.
    pub device: usize,
    /// In the host's memory, whatever the device.
    pub host: usize,
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { device: self.device.saturating_add(other.device), host: self.host.saturating_add(other.host) }
    }
}

impl Size {
    /// These bytes on the host, or else on the device.
    pub fn placed(bytes: usize, is_on_host: bool) -> Self {
        if is_on_host { Self { device: 0, host: bytes } } else { Self { device: bytes, host: 0 } }
    }

    /// Whether it is too little to be worth a check.
    pub fn is_slight(self, device: &Device) -> bool {
        self.device.saturating_add(self.host) <= LEAST_CHECKED.min(device.scratch_budget() / 16)
    }

    /// On the card, and on the host.
    fn split(self, device: &Device) -> [usize; 2] {
        if device.is_cpu() { [0, self.device.saturating_add(self.host)] } else { [self.device, self.host] }
    }
}

/// Other ways to keep the same rows, from the best to the smallest. Each has words that can follow "it would fit".
pub type Remedies = Vec<(String, Size)>;

/// An index that is about to be made, or to grow.
pub struct Demand<'a> {
    /// Where it is to be.
    pub device: &'a Device,
    /// How many rows it is to have.
    pub rows: usize,
    /// What it has already.
    pub held: Size,
    /// The most that it holds on its way to any number of rows, scratch aside.
    pub size: &'a dyn Fn(usize) -> Size,
}

impl Demand<'_> {
    /// Fails with [`Error::OutOfMemory`] if the index is larger than what is free. The message names the first of each
    /// series of remedies that fits with room to work in.
    pub fn check(&self, remedies: impl FnOnce() -> Vec<Remedies>) -> Result<()> {
        self.check_beside(0, remedies)
    }

    /// Gives a lack of memory that came in the middle of the work the same account, if it is the work that did not fit
    /// beside the index. What the work had taken must be free again.
    pub fn explain(&self, error: Error, remedies: impl FnOnce() -> Vec<Remedies>) -> Error {
        let Error::OutOfMemory { account: None, .. } = error else { return error };
        self.check_beside(self.device.scratch_budget(), remedies).err().unwrap_or(error)
    }

    fn check_beside(&self, scratch: usize, remedies: impl FnOnce() -> Vec<Remedies>) -> Result<()> {
        let Self { device, rows, .. } = *self;
        let needed = (self.size)(rows) + Size::placed(scratch, false);
        let (needed, held) = (needed.split(device), self.held.split(device));
        for side in 0..2 {
            let more = needed[side].saturating_sub(held[side]);
            if Size::placed(more, false).is_slight(device) {
                continue;
            }
            let holder = &if side == 0 { device.clone() } else { Device::cpu() };
            if free_bytes(holder, more)? >= more {
                continue;
            }
            let on_card = if device.is_cpu() { 0 } else { all_free_bytes(device)? };
            let free = [on_card, all_free_bytes(&Device::cpu())?];
            if free[side] >= more {
                continue;
            }
            let need = match held[side] {
                0 => format!("an index of {rows} rows needs {}", spelt(more)),
                _ => format!("to hold {rows} rows the index needs {} more", spelt(more)),
            };
            let work = if scratch > 0 && holder == device { ", its scratch budget included" } else { "" };
            let offers = self.offers([0, 1].map(|side| free[side].saturating_add(held[side])), remedies());
            let advice = if offers.is_empty() { "free some" } else { "it would fit " };
            let account =
                format!("{need}{work}, but {} are free; {advice}{}", spelt(free[side]), offers.join("; or "));
            return Err(Error::OutOfMemory {
                device: holder.to_string(),
                bytes: more,
                account: Some(account),
            });
        }
        Ok(())
    }

    /// `room` is what the index may have on the card and on the host.
    fn offers(&self, room: [usize; 2], remedies: Vec<Remedies>) -> Vec<String> {
        let fits_on = |device: &Device, size: Size| {
            size.split(device).into_iter().zip(room).all(|(bytes, room)| {
                let scratch = self.device.scratch_budget().min(room / 2);
                bytes.saturating_add((bytes / SPARE).min(MOST_SPARE_BYTES)) <= room - scratch
            })
        };
        let fits = |size: Size| fits_on(self.device, size);
        let first =
            |series: Remedies| series.into_iter().find(|&(_, size)| fits(size)).map(|(words, _)| words);
        let mut offers = Vec::from_iter(remedies.into_iter().filter_map(first));
        if !self.device.is_cpu() && fits_on(&Device::cpu(), (self.size)(self.rows)) {
            offers.push("on the device cpu".into());
        }
        let (mut most, mut too_many) = (0, self.rows);
        while too_many - most > 1 {
            let middle = most + (too_many - most) / 2;
            *(if fits((self.size)(middle)) { &mut most } else { &mut too_many }) = middle;
        }
        if most > 0 {
            let shards = self.rows.div_ceil(most);
            offers.push(format!(
                "with at most {most} rows, as in {shards} shards that each have this much memory"
            ));
        }
        offers
    }
}

/// The free bytes, or any number from `wanted` up if there are that many.
fn free_bytes(device: &Device, wanted: usize) -> Result<usize> {
    device.accelerator().map_or_else(|| Ok(free_memory::on_host(wanted)), |card| card.free_bytes(wanted))
}

/// Once all that is idle was given back.
fn all_free_bytes(device: &Device) -> Result<usize> {
    if device.is_cpu() {
        host_memory::release();
    }
    free_bytes(device, isize::MAX as usize)
}

fn spelt(bytes: usize) -> String {
    match [(1e12, "TB"), (1e9, "GB"), (1e6, "MB")].into_iter().find(|&(unit, _)| bytes as f64 >= unit) {
        Some((unit, name)) => format!("{bytes} bytes ({:.1} {name})", bytes as f64 / unit),
        None => format!("{bytes} bytes"),
    }
}
