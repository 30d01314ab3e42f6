//! Which device is taken, and what is said about the others.

use std::panic::{AssertUnwindSafe, catch_unwind};

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Error, devices, release_memory};

use crate::{call, count, with_driver};

/// `auto` takes the CPU, and both the list and a request for the card give the reason.
fn assert_refused(reason: &[&str]) {
    assert!(Device::auto().is_cpu() && Device::auto().is_cpu());
    let error = Device::cuda(0).unwrap_err();
    assert!(matches!(error, Error::CudaUnavailable { .. }), "{error}");
    let [card, cpu] = devices().try_into().unwrap();
    assert_eq!((&*cpu.name, cpu.obstacle), ("cpu", None));
    for text in [error.to_string(), card.obstacle.unwrap()] {
        assert!(reason.iter().all(|word| text.contains(word)), "{text}");
    }
    release_memory().unwrap();
}

fn in_forked_child(work: impl FnOnce()) {
    let mut status = 0;
    // SAFETY: the only other thread is the harness's, which waits, and the child ends without returning to it.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into()),
            child => assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0)),
        }
    }
}

#[test]
fn a_card_that_cannot_be_used_is_warned_of_once() {
    for (setup, reason) in [
        ("major0=7", &["cuda:0 (Stand-in) is sm_70", "sm_80"][..]),
        ("version=11040", &["CUDA 11.4", "12.0", "update"]),
        ("version=11010 lacks=cuMemPoolCreate", &["CUDA 11.1", "update"]),
        ("lacks=cuLaunchKernel", &["lacks cuLaunchKernel"]),
        ("retain0=46", &["cuda:0 (Stand-in) is busy", "busy or unavailable (CUDA error 46)"]),
        ("retain0=2", &["is full"]),
        ("retain0=123456", &["CUDA error 123456"]),
        ("init=803", &["does not start", "CUDA error 803"]),
        ("WARPNEAR_SM80_KIB=228", &["`228`", "from 99 to 227"]),
    ] {
        with_driver(setup, &[&["using the CPU"], reason].concat(), || assert_refused(reason));
    }
}

#[test]
fn without_a_card_nothing_is_said() {
    with_driver("init=100", &[], || assert_refused(&["sees no card"]));
    with_driver("init=100 version=11040", &[], || in_forked_child(|| assert_refused(&["sees no card"])));
    with_driver("init=34", &[], || {
        assert_refused(&["only a stub"]);
        in_forked_child(|| assert_refused(&["only a stub"]));
    });
}

#[test]
fn auto_takes_the_first_card_that_can_be_used() {
    with_driver("cards=2", &[], || assert_eq!(Device::auto().to_string(), "cuda:0"));
    with_driver(
        "cards=3 major0=7 retain1=46",
        &["using cuda:2", "sm_70", "cuda:1 (Stand-in) is busy"],
        || {
            let listed = devices();
            assert_eq!(count("contexts"), 0);
            let usable =
                Vec::from_iter(listed.iter().map(|device| (&*device.name, device.obstacle.is_none())));
            assert_eq!(usable, [("cuda:0", false), ("cuda:1", false), ("cuda:2", true), ("cpu", true)]);
            let old = &listed[0];
            assert_eq!((old.model.as_deref(), old.capability), (Some("Stand-in"), Some((7, 0))));
            assert_eq!(old.memory_bytes, Some(4 << 30));
            assert_eq!(
                [Device::auto(), Device::auto()],
                [2, 2].map(|ordinal| Device::cuda(ordinal).unwrap())
            );
        },
    );
}

#[test]
fn a_forked_child_takes_the_cpu_and_leaves_its_parents_memory_alone() {
    with_driver("", &["using the CPU", "forked", "spawn"], || {
        let mut buffers =
            Vec::from([3, 1 << 20].map(|len| Buffer::from_vec(&Device::auto(), vec![7u8; len])));
        in_forked_child(|| {
            assert_refused(&["forked"]);
            for buffer in buffers.drain(..) {
                assert!(buffer.unwrap().to_vec().unwrap_err().to_string().contains("forked"));
            }
        });
        assert_eq!(buffers.remove(0).unwrap().to_vec().unwrap(), [7; 3]);
    });
    with_driver("cards=1", &["using the CPU", "forked", "spawn"], || {
        call("cuInit", 0);
        in_forked_child(|| assert_refused(&["forked"]));
    });
}

#[test]
fn an_unknown_status_is_an_error() {
    with_driver("memset=4000000000", &[], || {
        let error = Buffer::<u8>::filled(&Device::auto(), 1, 0).err().unwrap();
        assert_eq!(error.to_string(), "the device failed to fill memory: CUDA error 4000000000");
    });
}

#[test]
fn a_thread_keeps_its_current_context() {
    with_driver("cards=2", &[], || {
        // None, that of cuda:0, that of cuda:1, and one that another library has made.
        for context in [0, 1, 2, 77] {
            call("cuCtxSetCurrent", context);
            for (ordinal, len) in [(1, 5), (0, 5), (1, 3 << 20)] {
                let buffer = Buffer::from_vec(&Device::cuda(ordinal).unwrap(), vec![9u8; len]).unwrap();
                assert_eq!(count("current"), context);
                assert!(buffer.to_vec().unwrap() == vec![9; len]);
                drop(buffer);
                release_memory().unwrap();
                assert_eq!((devices().len(), count("current")), (3, context));
            }
        }
    });
}

#[test]
fn a_thread_waits_only_for_a_card_that_it_has_given_work() {
    with_driver("cards=2 memset=0", &[], || {
        let cards = [0, 1].map(|ordinal| Device::cuda(ordinal).unwrap());
        let waits = || {
            cards.each_ref().map(|card| {
                let before = count("waits");
                card.synchronize().unwrap();
                count("waits") - before
            })
        };
        let mut buffer = Buffer::from_vec(&cards[1], vec![9u8; 5]).unwrap();
        assert_eq!([waits()[1], waits()[1]], [1, 0]);
        buffer.fill_range(0..5, 0).unwrap();
        assert_eq!(waits(), [0, 1]);
        let copy = buffer.copy_of(0..5).unwrap();
        assert_eq!(waits(), [0, 1]);
        copy.to_vec().unwrap();
        assert_eq!(waits(), [0, 0]);
    });
}

#[test]
fn switches_make_a_card_take_the_path_of_another() {
    for (setup, is_hopper, kib, has_pools) in [
        ("", true, 227, true),
        ("WARPNEAR_SM80_KIB=99", false, 99, true),
        ("WARPNEAR_SM80_KIB=163 WARPNEAR_NO_POOLS=1", false, 163, false),
    ] {
        with_driver(setup, &[], || {
            let card = Device::auto().properties().unwrap().clone();
            assert_eq!((card.is_hopper(), card.shared_bytes >> 10), (is_hopper, kib));
            assert_eq!(count("pools") > 0, has_pools);
        });
    }
}
