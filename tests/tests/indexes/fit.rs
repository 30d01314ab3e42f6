//! An index that cannot fit is refused at once, and what the error offers does fit.

use warpnear::ivf::{Codec, Originals};
use warpnear::{Cancellation, Error, Vectors, flat};
use warpnear_simulator::Simulator;
use warpnear_tests::{ElementType, assert_error};

use super::*;

const FREE: usize = 900_000;

fn small_card() -> Device {
    Simulator::ampere().memory_limit(FREE).device().with_scratch_budget(128 << 10)
}

/// What follows "it would fit", in the refusal of a call that must not start its work.
#[track_caller]
fn offers<T>(least: usize, call: impl FnOnce() -> Result<T>) -> Vec<String> {
    let cancelled = Cancellation::new();
    cancelled.cancel();
    let error = assert_error(cancelled.watch(call), &["out of memory on simulator", "needs", "are free"]);
    let (Error::OutOfMemory { bytes, .. }, message) = (&error, error.to_string()) else { panic!("{error}") };
    assert!(
        (least..least + least / 4).contains(bytes) && message.contains(&format!("{bytes} bytes")),
        "{error}"
    );
    message.split_once("it would fit ").unwrap().1.split("; or ").map(String::from).collect()
}

fn most_rows(offer: &str) -> Option<usize> {
    offer.strip_prefix("with at most ")?.split(' ').next()?.parse().ok()
}

fn first_row_is_found(index: &dyn Index, rows: &Rows) -> Result<()> {
    let request = if index.kind() == "cagra" { Request::new().width(32) } else { Request::new().probes(2) };
    let request = if index.keeps_originals() { request.oversample(4.0) } else { request };
    assert_eq!(index.search(rows.select(0..1).vectors(), 1, &request)?.ids.to_vec()?, [0]);
    Ok(())
}

#[test]
fn each_remedy_for_lists_fits() -> Result<()> {
    let (rows, plain) = (Rows::clustered([4_000, 64], 4, 1), ivf::IndexParams::new().lists(4).iterations(2));
    let refined = plain.clone().codec(Codec::Sq8).originals(Originals::Device);
    let cases = [(plain, 264, "with the codec f16"), (refined, 336, "with the originals on the host")];
    for (params, row_bytes, expected) in cases {
        let offers = offers(4_000 * row_bytes, || ivf::Index::build(&small_card(), &rows, &params));
        assert!(
            offers.iter().any(|offer| offer == expected) && most_rows(&offers[offers.len() - 1]).is_some()
        );
        for offer in offers.iter().filter(|offer| *offer != "on the device cpu") {
            let (mut params, count) = (params.clone(), most_rows(offer).unwrap_or(rows.rows()));
            for words in offer["with ".len()..].split(" and ").filter(|_| count == rows.rows()) {
                params = match words.strip_prefix("the codec ") {
                    Some(codec) => params.codec(codec.parse()?),
                    None if words == "the originals on the host" => params.originals(Originals::Host),
                    None => panic!("{offer}"),
                };
            }
            let mut index = ivf::Index::train(&Device::cpu(), &rows, &params)?.to_device(&small_card())?;
            index.add(&rows.select(0..count))?;
            first_row_is_found(&index, &rows)?;
        }
    }
    Ok(())
}

#[test]
fn narrower_ids_are_offered_where_they_are_enough() -> Result<()> {
    let rows = Rows::clustered([90_000, 2], 4, 1).converted(ElementType::U8);
    let params = ivf::IndexParams::new().lists(2).iterations(1);
    let offers = offers(90_000 * 12, || ivf::Index::build(&small_card(), &rows, &params));
    assert!(offers.contains(&"with the id storage host".into()), "{offers:?}");
    let offers =
        self::offers(80_000 * 12, || ivf::Index::build(&small_card(), &rows.select(0..80_000), &params));
    assert!(offers.contains(&"with the id storage device32".into()), "{offers:?}");
    Ok(())
}

#[test]
fn every_kind_is_refused_before_it_is_loaded_or_copied() -> Result<()> {
    let (rows, folder) = (Rows::clustered([3_600, 64], 4, 1), tempfile::tempdir().unwrap());
    let path = folder.path().join("index");
    for index in every_kind(&Device::cpu(), &rows, Ids::NEXT, Metric::L2)? {
        let least = 3_600 * if index.kind() == "cagra" { 380 } else { 256 };
        index.save(&path)?;
        let for_copy = offers(least, || index.to_device(&small_card()));
        let for_file = offers(least, || warpnear::load(&small_card(), &path));
        assert!(for_file[0] == "mapped, on the device cpu" && for_file[1..] == for_copy, "{for_file:?}");
        assert!(for_copy.contains(&"on the device cpu".into()));
        let fewer = rows.select(0..most_rows(&for_copy[for_copy.len() - 1]).unwrap());
        assert!(fewer.rows() > 1_500);
        let smaller = every_kind(&Device::cpu(), &fewer, Ids::NEXT, Metric::L2)?;
        let same = smaller.iter().rfind(|other| other.kind() == index.kind()).unwrap();
        first_row_is_found(&*same.to_device(&small_card())?, &rows)?;
    }
    let graph = offers(3_600 * 460, || cagra::Index::build(&small_card(), &rows, &cagra::IndexParams::new()));
    assert!(graph.iter().any(|offer| offer.starts_with("as an IVF index with the codec")), "{graph:?}");
    let exact = offers(3_600 * 264, || flat::Index::build(&small_card(), &rows, &flat::IndexParams::new()));
    assert_eq!(exact[0], "with its rows as f16");
    Ok(())
}

#[test]
fn rows_that_cannot_fit_are_refused_and_the_index_stays() -> Result<()> {
    let rows = Rows::clustered([4_000, 64], 4, 1);
    for index in every_kind(&Device::cpu(), &rows.select(0..300), Ids::NEXT, Metric::L2)? {
        let mut index = index.to_device(&small_card())?;
        let least = if index.kind() == "cagra" { 4_000 * 380 } else { 4_000 * 250 };
        let offers = offers(least, || index.add(rows.vectors()));
        assert!(index.len() == 300 && index.next_id() == 300);
        if index.kind() != "cagra" {
            index.add(rows.select(300..most_rows(&offers[offers.len() - 1]).unwrap()).vectors())?;
        }
        first_row_is_found(&*index, &rows)?;
    }
    Ok(())
}

#[test]
fn rows_that_leave_no_room_to_work_in_get_the_same_account() -> Result<()> {
    let (rows, params) = (Rows::clustered([2_800, 64], 4, 1), ivf::IndexParams::new().lists(4).iterations(2));
    let empty = ivf::Index::train(&Device::cpu(), &rows, &params)?;
    for replaces in [false, true] {
        let add = |count: usize| {
            let (mut index, rows) = (empty.to_device(&small_card())?, rows.select(0..count));
            if replaces { index.upsert(&rows, &Vec::from_iter(0..count as i64)) } else { index.add(&rows) }
        };
        let refusals = Vec::from_iter(
            (2_450..=2_800).step_by(50).filter_map(|count| Some(add(count).err()?.to_string())),
        );
        assert!(refusals.iter().all(|refusal| refusal.contains("it would fit with")), "{refusals:?}");
        assert!(
            refusals.iter().any(|refusal| refusal.contains("its scratch budget included")),
            "{refusals:?}"
        );
    }
    Ok(())
}

fn more_than_a_machine_has_is_refused(device: &Device) -> Result<()> {
    let row = Rows::gaussian([1, 65_536], 1);
    let refusal = ivf::IndexParams::new().check_fit(device, Vectors::from(&row), 4_000_000_000);
    assert_error(refusal, &[&format!("out of memory on {device}"), "4000000000 rows", "TB", "shards"]);
    Ok(())
}
warpnear_tests::on_real_devices!(more_than_a_machine_has_is_refused);
