//! Memory on a real card. Without one these check the error, or fail under `WARPNEAR_REQUIRE_GPU=1`.

use std::sync::Mutex;

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Error, Result};

/// For the tests that need the card's memory to themselves.
static WHOLE_CARD: Mutex<()> = Mutex::new(());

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
    let _turn = WHOLE_CARD.lock();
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

/// What another library in the process sees.
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod from_outside {
    use std::time::Duration;

    use warpnear_core::{devices, release_memory};

    use super::*;

    /// Calls a function of the driver that takes up to two words, the first for its answer.
    fn ask(function: &str, second: usize) -> usize {
        let mut answer = 0;
        // SAFETY: this is the driver, and the callers name only such functions.
        let status = unsafe {
            let driver = libloading::Library::new("libcuda.so.1").unwrap();
            driver.get::<extern "C" fn(&mut usize, usize) -> u32>(function).unwrap()(&mut answer, second)
        };
        assert_eq!(status, 0, "{function}");
        answer
    }

    fn free_mib() -> isize {
        let (context, mut total) = (ask("cuDevicePrimaryCtxRetain", 0), 0usize);
        // SAFETY: this is the driver, and that function's signature.
        unsafe {
            let driver = libloading::Library::new("libcuda.so.1").unwrap();
            assert_eq!(driver.get::<extern "C" fn(usize) -> u32>("cuCtxSetCurrent").unwrap()(context), 0);
        }
        (ask("cuMemGetInfo_v2", (&raw mut total).expose_provenance()) >> 20) as isize
    }

    #[test]
    fn a_thread_without_a_context_is_left_without() -> Result<()> {
        let Some(device) = card() else { return Ok(()) };
        assert_eq!(Buffer::from_slice(&device, &[5u32])?.to_vec()?, [5]);
        assert_eq!(devices()[0].obstacle, None);
        assert_eq!(ask("cuCtxGetCurrent", 0), 0);
        Ok(())
    }

    #[test]
    #[ignore = "counts the card's free memory"]
    fn freed_memory_goes_back_to_the_card() -> Result<()> {
        let Some(device) = card() else { return Ok(()) };
        let _turn = WHOLE_CARD.lock();
        let take = |mib: usize| Buffer::<u8>::filled(&device, mib << 20, 1);
        take(1)?.to_vec()?;
        release_memory()?;
        let before = free_mib();
        let comes_down_to = |mib| {
            let mut waits = (0..100).map(|_| std::thread::sleep(Duration::from_millis(50)));
            assert!(waits.any(|()| before - free_mib() <= mib), "{} MiB are taken", before - free_mib());
        };
        // The small buffer is cut from memory that the large one had, and must not pin it.
        drop(take(3_000)?);
        let (stays, large) = (take(200)?, [take(3_000)?, take(500)?]);
        let small = take(1)?;
        drop(large);
        comes_down_to(201 + 1_024);
        drop((stays, small));
        comes_down_to(1_024);
        release_memory()?;
        comes_down_to(32);
        Ok(())
    }
}
