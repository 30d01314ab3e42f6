//! What a card is, and whether it can be used.

use std::env;
use std::ffi::CStr;

use super::api::{self, Ordinal, Status};
use super::driver::{self, call, describe};
use crate::Result;
use crate::accelerator::Properties;
use crate::devices::Obstacle;

/// Makes any card take the path of an sm_80 card with this many KiB of shared memory for a block.
const AS_SM80: &str = "WARPNEAR_SM80_KIB";
/// Makes any card take the path of one without memory pools, if it is 1.
const NO_POOLS: &str = "WARPNEAR_NO_POOLS";

/// What a block may have on the smallest supported card.
const LEAST_SHARED_KIB: u32 = 99;

pub struct Hardware {
    pub device: Ordinal,
    pub properties: Properties,
    pub memory_bytes: usize,
    pub has_pools: bool,
}

impl Hardware {
    /// Starts the driver, and asks it about a card.
    pub fn find(ordinal: usize) -> Result<Self, Obstacle> {
        let cards = driver::cards()?;
        if ordinal >= cards {
            return Err(Obstacle::no_card(format!(
                "there is no cuda:{ordinal}; the driver sees {cards}, numbered from 0; choose one"
            )));
        }
        let (mut device, mut name, mut memory_bytes) = (0, [0u8; 256], 0);
        let action = format!("describe cuda:{ordinal}");
        call!(&action, cuDeviceGet(&mut device, ordinal as i32))?;
        call!(&action, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
        call!(&action, cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
        let attribute = |attribute| {
            let mut value = 0;
            call!(&action, cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value as u32)
        };
        let properties = Properties {
            label: format!("cuda:{ordinal}"),
            model: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            capability: (
                attribute(api::DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(api::DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors: attribute(api::DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: attribute(api::DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        };
        let has_pools = attribute(api::DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0;
        Ok(Self { device, properties, memory_bytes, has_pools })
    }

    /// The card as it is to be used, unless it cannot run the baseline kernels.
    pub fn checked(mut self) -> Result<Self, Obstacle> {
        let Properties { label, model, capability: (major, minor), shared_bytes, .. } = &self.properties;
        if *major < 8 {
            return Err(Obstacle::new(format!(
                "{label} ({model}) is sm_{major}{minor}, and sm_80 (Ampere) or later is needed; take another card"
            )));
        }
        if let Some(limit) = env::var_os(AS_SM80).filter(|limit| !limit.is_empty()) {
            let (limit, most) = (limit.to_string_lossy(), shared_bytes >> 10);
            let kib = limit.parse().ok().filter(|kib| (LEAST_SHARED_KIB..=most).contains(kib));
            let kib: u32 = kib.ok_or_else(|| {
                Obstacle::new(format!(
                    "{AS_SM80} is `{limit}`, but must be from {LEAST_SHARED_KIB} to {most} on {label}; unset it"
                ))
            })?;
            (self.properties.capability, self.properties.shared_bytes) = ((8, 0), kib << 10);
        }
        self.has_pools &= env::var_os(NO_POOLS).is_none_or(|value| value != "1");
        Ok(self)
    }

    /// Why the card has refused to give a context.
    pub fn refusal(&self, failure: Status) -> Obstacle {
        let (Properties { label, model, .. }, cause) = (&self.properties, describe(failure));
        Obstacle::new(match failure {
            api::ERROR_DEVICE_UNAVAILABLE => {
                format!("{label} ({model}) is busy: {cause}; end the process that has it to itself")
            }
            api::ERROR_OUT_OF_MEMORY => {
                format!("{label} ({model}) is full: {cause}; free some of its memory")
            }
            _ => format!("{label} ({model}) gives no context: {cause}; check nvidia-smi"),
        })
    }
}
