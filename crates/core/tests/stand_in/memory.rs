//! What a card keeps of freed memory, with pools and without.

use std::thread;
use std::time::Duration;

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Error, release_memory};

use crate::{count, with_driver};

const BUDGET_MIB: usize = 8;

fn on_both_cards(body: impl Fn(&Device)) {
    for setup in ["mib=256 pools=1", "mib=256 pools=0"] {
        with_driver(setup, &[], || body(&Device::cuda(0).unwrap().with_scratch_budget(BUDGET_MIB << 20)));
    }
}

fn take(device: &Device, mib: usize) -> Buffer<u8> {
    Buffer::unwritten(device, mib << 20).unwrap()
}

/// What a search does.
fn work(device: &Device) {
    let _scratch = [take(device, 4), take(device, 2)];
    assert_eq!(Buffer::from_slice(device, &[1u8, 2]).unwrap().to_vec().unwrap(), [1, 2]);
}

#[test]
fn the_last_index_to_be_dropped_takes_its_memory_with_it() {
    on_both_cards(|device| {
        let index = [take(device, 60), take(device, 40)];
        work(device);
        drop(index);
        assert!(count("held_kib") <= BUDGET_MIB << 10);
    });
}

#[test]
fn a_surplus_goes_back_while_other_searches_go_on() {
    on_both_cards(|device| {
        let _stays = take(device, 50);
        thread::scope(|scope| drop(scope.spawn(|| drop(take(device, 100)))));
        let is_trimmed = (0..3_000).any(|_| {
            work(device);
            thread::sleep(Duration::from_millis(10));
            count("held_kib") <= (50 + 6 + BUDGET_MIB + 1) << 10
        });
        assert!(is_trimmed, "{} KiB are held", count("held_kib"));
    });
}

#[test]
fn loops_of_searches_and_of_builds_take_no_memory_from_the_driver() {
    on_both_cards(|device| {
        let build = || (take(device, 100), work(device));
        for (warm_up, step) in [(1, &(|| work(device)) as &dyn Fn()), (2, &|| drop(build()))] {
            (0..warm_up).for_each(|_| step());
            let takings = count("takings");
            (0..20).for_each(|_| step());
            assert_eq!(count("takings"), takings);
        }
    });
}

#[test]
fn buffers_of_ever_new_sizes_do_not_pile_up() {
    on_both_cards(|device| {
        for kib in std::iter::successors(Some(300), |kib| Some(kib + kib / 6)).take_while(|&kib| kib < 4_000)
        {
            drop(Buffer::<u8>::unwritten(device, kib << 10).unwrap());
            assert!(count("held_kib") <= (BUDGET_MIB << 10) + kib);
        }
    });
}

#[test]
fn release_gives_back_all_that_is_idle() {
    on_both_cards(|device| {
        let _stays = take(device, 5);
        thread::scope(|scope| scope.spawn(|| work(device)).join().unwrap());
        work(device);
        assert!(count("held_kib") > 10 << 10);
        release_memory().unwrap();
        assert_eq!(count("held_kib"), 5 << 10);
    });
}

#[test]
fn idle_memory_makes_way_before_an_allocation_fails() {
    on_both_cards(|device| {
        work(device);
        let all = take(device, 256);
        assert!(matches!(Buffer::<u8>::unwritten(device, 1), Err(Error::OutOfMemory { .. })));
        drop(all);
        work(device);
    });
}

#[test]
fn idle_memory_counts_as_free() {
    on_both_cards(|device| {
        let _stays = take(device, 50);
        drop(take(device, 100));
        let free =
            |wanted_mib: usize| device.accelerator().unwrap().free_bytes(wanted_mib << 20).unwrap() >> 20;
        assert_eq!((free(200), count("held_kib") >> 10), (206, 150));
        assert_eq!((free(210), count("held_kib") >> 10), (206, 50));
    });
}

#[test]
fn a_card_knows_its_own_addresses() {
    with_driver("cards=2", &[], || {
        let cards = [0, 1].map(|ordinal| Device::cuda(ordinal).unwrap());
        let buffer = take(&cards[0], 1);
        let holds = |card: usize, address| cards[card].accelerator().unwrap().holds(address);
        assert!(holds(0, buffer.global().address()));
        assert!(!holds(1, buffer.global().address()) && !holds(0, 256));
    });
}
