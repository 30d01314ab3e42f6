//! Memory on a real card. Without one these check the error, or fail under `WARPNEAR_REQUIRE_GPU=1`.

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Error, Result};

fn card() -> Option<Device> {
    let error = match Device::cuda(0) {
        Ok(device) => return Some(device),
        Err(error) => error,
    };
    assert!(std::env::var_os("WARPNEAR_REQUIRE_GPU").is_none_or(|value| value != "1"), "{error}");
    assert!(matches!(error, Error::CudaUnavailable { .. }), "{error}");
    let message = error.to_string();
    assert!(message.contains("driver") || message.contains("sm_80"), "{message}");
    assert!(message.contains("CPU device"), "{message}");
    assert!(Device::auto().is_cpu());
    None
}

fn pattern(len: usize, seed: u32) -> Vec<u32> {
    (0..len as u32).map(|index| index.wrapping_mul(2_654_435_761) ^ seed).collect()
}

#[test]
fn a_card_is_opened_once_and_a_missing_one_is_named() -> Result<()> {
    let Some(device) = card() else { return Ok(()) };
    assert_eq!(device, "cuda:0".parse()?);
    assert!(Device::cuda(999).unwrap_err().to_string().contains("no cuda:999"));
    Ok(())
}

#[test]
fn queued_uploads_of_any_size_arrive() -> Result<()> {
    let Some(device) = card() else { return Ok(()) };
    let lengths = [
        0,
        1,
        63,
        100_000,
        100_001,
        100_002,
        262_144,
        7,
        262_145,
        524_287,
        524_288,
        3_000_000,
        8 << 20,
        10_000_001,
    ];
    let upload = |len| Buffer::from_slice(&device, &pattern(len, len as u32));
    for buffer in lengths.map(upload) {
        let buffer = buffer?;
        assert!(buffer.to_vec()? == pattern(buffer.len(), buffer.len() as u32), "{} values", buffer.len());
    }
    Ok(())
}

#[test]
fn threads_copy_fill_and_drop_each_others_buffers() -> Result<()> {
    let Some(device) = card() else { return Ok(()) };
    let threads = (0..8).map(|seed| {
        let source = Buffer::from_slice(&device, &pattern(1000, seed))?;
        device.synchronize()?;
        Ok(std::thread::spawn(move || -> Result<()> {
            let mut target = Buffer::<u32>::filled(source.device(), 1001, 0xff)?;
            target.copy_from(1, &source, 0..1000)?;
            assert_eq!(target.to_vec()?, [vec![u32::MAX], pattern(1000, seed)].concat());
            Ok(())
        }))
    });
    threads.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|thread| thread.join().unwrap())
}

#[test]
fn reused_memory_has_one_owner_at_a_time() -> Result<()> {
    let Some(device) = card() else { return Ok(()) };
    let mut live = Vec::new();
    for seed in 0..2_000 {
        live.push((seed, Buffer::from_slice(&device, &pattern(1 + seed as usize % 40, seed))?));
        if seed % 70 == 69 {
            live.retain(|(seed, _)| seed % 3 == 0);
        }
    }
    for (seed, buffer) in live {
        assert_eq!(buffer.to_vec()?, pattern(buffer.len(), seed));
    }
    Ok(())
}

#[test]
fn running_out_of_memory_leaves_the_card_usable() -> Result<()> {
    let Some(device) = card() else { return Ok(()) };
    assert!(matches!(Buffer::<u8>::unwritten(&device, 1 << 50), Err(Error::OutOfMemory { .. })));
    assert_eq!(Buffer::from_slice(&device, &[5u32])?.to_vec()?, [5]);
    Ok(())
}

#[test]
#[ignore = "fills the card"]
fn a_full_card_is_an_error_and_loses_nothing() -> Result<()> {
    let Some(device) = card() else { return Ok(()) };
    let small = |seed| Buffer::from_slice(&device, &pattern(100, seed));
    let kept = small(1)?;
    // Both a thread that has ended and this one have freed small buffers.
    std::thread::scope(|scope| scope.spawn(|| small(2)?.to_vec()).join().unwrap())?;
    small(3)?;
    let large = (20..44).rev().find_map(|power| Buffer::<u8>::unwritten(&device, 1 << power).ok()).unwrap();
    assert!(matches!(Buffer::<u8>::unwritten(&device, large.len()), Err(Error::OutOfMemory { .. })));
    assert_eq!([kept.to_vec()?, small(4)?.to_vec()?], [pattern(100, 1), pattern(100, 4)]);
    Ok(())
}
