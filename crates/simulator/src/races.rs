//! Finds accesses to shared memory that no barrier orders.
//!
//! A clock ticks at every barrier, and each word remembers its last access of each kind. Where threads use
//! different bytes of a word only the last is remembered, so a race may be missed but none is invented.

use std::fmt;

use crate::{Checked, Fault, LANES};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Load,
    Store,
    Atomic,
}

impl fmt::Display for Access {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(["load", "store", "atomic update"][*self as usize])
    }
}

/// Who made an access, or several unordered ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Actor {
    warp: u8,
    lane: u8,
}

/// In place of a warp's or lane's number: more than one.
const SEVERAL: u8 = u8::MAX;
/// In place of a lane's number: the whole warp in one instruction, which precedes whatever its lanes do next.
const TOGETHER: u8 = u8::MAX - 1;

impl Actor {
    pub fn thread(thread: u32) -> Self {
        Self { warp: (thread / LANES as u32) as u8, lane: (thread % LANES as u32) as u8 }
    }

    pub fn warp(warp: usize) -> Self {
        Self { warp: warp as u8, lane: TOGETHER }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.warp, self.lane) {
            (SEVERAL, _) => write!(formatter, "several warps"),
            (warp, SEVERAL | TOGETHER) => write!(formatter, "warp {warp}"),
            (warp, lane) => write!(formatter, "thread {}", usize::from(warp) * LANES + usize::from(lane)),
        }
    }
}

#[derive(Clone, Copy)]
struct Stamp {
    time: u32,
    actor: Actor,
    /// A bit for each byte of the word.
    bytes: u8,
}

pub struct Races {
    /// For each word, by [`Access`].
    stamps: Vec<[Stamp; 3]>,
    now: u32,
    block_barrier: u32,
    warp_barriers: [u32; 32],
}

impl Races {
    pub fn new(bytes: usize) -> Self {
        let never = Stamp { time: 0, actor: Actor::thread(0), bytes: 0 };
        Self { stamps: vec![[never; 3]; bytes.div_ceil(4)], now: 0, block_barrier: 0, warp_barriers: [0; 32] }
    }

    pub fn sync_threads(&mut self) {
        self.now += 1;
        self.block_barrier = self.now;
    }

    pub fn sync_warp(&mut self, warp: usize) {
        self.now += 1;
        self.warp_barriers[warp] = self.now;
    }

    /// Records an aligned access. A store that is `repeated` changes nothing, and may overlap other stores.
    #[inline(always)]
    pub fn record<const BYTES: usize>(
        &mut self,
        offset: usize,
        access: Access,
        actor: Actor,
        repeated: bool,
    ) -> Checked<()> {
        let bytes = ((1u8 << BYTES.min(4)) - 1) << (offset % 4);
        let (block_barrier, warp_barrier) = (self.block_barrier, self.warp_barriers[usize::from(actor.warp)]);
        let is_unordered = |Stamp { time, actor: other, .. }| {
            time >= block_barrier
                && (other.warp != actor.warp
                    || (time >= warp_barrier && other.lane != actor.lane && other.lane != TOGETHER))
        };
        for stamps in &mut self.stamps[offset / 4..][..BYTES.div_ceil(4)] {
            for earlier in [Access::Load, Access::Store, Access::Atomic] {
                let stamp = stamps[earlier as usize];
                let conflicts = earlier != access || (access == Access::Store && !repeated);
                if conflicts && is_unordered(stamp) && stamp.bytes & bytes != 0 {
                    return Err(race(earlier, stamp.actor));
                }
            }
            let last = &mut stamps[access as usize];
            let actor = match is_unordered(*last) && last.bytes == bytes {
                true if last.actor.warp == actor.warp => Actor { lane: SEVERAL, ..actor },
                true => Actor { warp: SEVERAL, lane: SEVERAL },
                false => actor,
            };
            *last = Stamp { time: self.now, actor, bytes };
        }
        Ok(())
    }
}

#[cold]
fn race(earlier: Access, actor: Actor) -> Fault {
    format!("a race with the {earlier} by {actor}; a barrier is missing").into()
}
