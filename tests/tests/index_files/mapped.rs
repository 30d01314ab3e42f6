//! Indexes that stay in their files.

use std::fs;
use std::time::SystemTime;

use warpnear::ivf::{IdStorage, Originals};
use warpnear::{Filter, Index, Request, cagra, flat, ivf, load, load_mapped};
use warpnear_tests::damage::damaged;
use warpnear_tests::{Metric, Reference, assert_error, fail_each_allocation, on_devices, sized};

use super::*;

/// Lists of several pages.
const ROWS: usize = 1_500;

fn ids(rows: std::ops::Range<usize>) -> Vec<i64> {
    rows.map(|row| 7 * row as i64 + 1_000).collect()
}

/// Indexes that give exact distances, each with rows that it holds as they are. Some rows are no whole words.
fn exact_kinds() -> Result<Vec<(Box<dyn Index>, Rows)>> {
    let (cpu, ids, mut all) = (Device::cpu(), ids(0..ROWS), Vec::<(Box<dyn Index>, Rows)>::new());
    for (dim, element) in [(DIM, ElementType::F32), (7, ElementType::F16)] {
        let rows = Rows::clustered([ROWS + 300, dim], 6, 1).converted(element);
        let first = rows.select(0..ROWS);
        let lists = |params| ivf::Index::build_with_ids(&cpu, &first, &ids, &params).map(Box::new);
        let kinds: [Box<dyn Index>; 5] = [
            Box::new(flat::Index::build_with_ids(&cpu, &first, &ids, &flat::IndexParams::new())?),
            Box::new(cagra::Index::build_with_ids(
                &cpu,
                &first,
                &ids,
                &cagra::IndexParams::new().degree(12),
            )?),
            lists(params("flat").id_storage(IdStorage::Device32))?,
            lists(params("sq4").id_storage(IdStorage::Host).originals(Originals::Host))?,
            lists(params("rq3").originals(Originals::Device))?,
        ];
        all.extend(kinds.map(|index| (index, rows.select(0..rows.rows()))));
    }
    Ok(all)
}

/// A new file, without a save's wait for the disk.
fn write(path: &Path, content: &[u8]) {
    _ = fs::remove_file(path);
    fs::write(path, content).unwrap();
}

fn found(index: &dyn Index, queries: &Rows, request: Request<'_>) -> Result<Found> {
    index.search(queries.vectors(), 5, &request).map(Found::from)
}

#[test]
fn every_kind_answers_from_its_file_and_saves_the_same_one() -> Result<()> {
    for (index, rows) in exact_kinds()? {
        with_path(|path| {
            write(path, &index.to_bytes()?);
            let (mapped, held) = (load_mapped(&Device::cpu(), path)?, ids(0..ROWS));
            assert!(
                mapped.is_mapped() && !index.is_mapped() && mapped.memory_bytes() < index.memory_bytes() / 10
            );
            let (base, queries) = (rows.select(0..ROWS), rows.select(ROWS..ROWS + 40));
            let (reference, exact) =
                (Reference::new(&base, &queries, Metric::L2).ids(&held), Request::new().recall(1.0));
            reference.assert_exact(found(&*mapped, &queries, exact.clone())?);
            assert!(reference.recall(found(&*mapped, &queries, Request::new())?) >= 0.93);
            for step in [2, 50] {
                let request = exact.clone().filter(&Filter::allow(held.iter().step_by(step))?);
                reference
                    .assert_exact_among(found(&*mapped, &queries, request)?, |_| (0..ROWS).step_by(step));
            }
            let within =
                |index: &dyn Index| index.range_search(queries.vectors(), 4.0, &exact).map(|found| found.ids);
            assert_eq!(within(&*mapped)?, within(&*index)?);
            assert!(
                mapped.ids()? == held && mapped.contains(held[9])? && mapped.next_id() == index.next_id()
            );
            assert_eq!(mapped.reconstruct((&held).into())?.to_vec()?, base.values());
            let (file, copy) = (fs::read(path).unwrap(), mapped.to_device(&Device::cpu())?);
            assert!(mapped.to_bytes()? == file && copy.to_bytes()? == file && !copy.is_mapped());
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn every_codec_gives_the_results_of_a_loaded_index() -> Result<()> {
    for (codec, storage) in CODECS.into_iter().chain(["rq1", "rq7"]).zip(IdStorage::NAMES.into_iter().cycle())
    {
        let (rows, queries) = (rows_for(codec, ROWS, 1), rows_for(codec, 40, 2));
        let index = ivf::Index::build(&Device::cpu(), &rows, &params(codec).id_storage(storage.0))?;
        with_path(|path| {
            write(path, &index.to_bytes()?);
            let mapped = ivf::Index::load_mapped(&Device::cpu(), path)?;
            assert_eq!(contents(&mapped)?, contents(&index)?);
            for queries in [queries.select(0..1), queries] {
                assert!(found_in(&mapped, &queries)? == found_in(&index, &queries)?, "{codec}");
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn changes_stay_in_memory_until_they_are_saved() -> Result<()> {
    let (cpu, all) = (Device::cpu(), ids(0..ROWS + 300));
    for (index, rows) in exact_kinds()? {
        with_path(|path| {
            write(path, &index.to_bytes()?);
            let (file, queries) = (fs::read(path).unwrap(), rows.select((0..ROWS + 300).step_by(41)));
            let reference = Reference::new(&rows, &queries, Metric::L2).ids(&all);
            let holds = |index: &dyn Index, held: &[usize]| {
                assert_eq!(index.len(), held.len());
                let found = found(index, &queries, Request::new().recall(1.0))?;
                reference.assert_exact_among(found, |_| held.iter().copied());
                Result::<_>::Ok(())
            };
            // The last removal is large enough to be followed by a compaction.
            for step in [0, 20, 3] {
                let (mut mapped, mut held) = (load_mapped(&cpu, path)?, Vec::from_iter(0..ROWS));
                let gone =
                    Vec::from_iter(all[..ROWS].iter().copied().step_by(step.max(1)).filter(|_| step > 0));
                assert_eq!(mapped.remove((&gone).into())?, gone.len());
                held.retain(|&row| step == 0 || row % step != 0);
                assert!(mapped.is_mapped() || step == 3);
                holds(&*mapped, &held)?;
                holds(&*warpnear::from_bytes(&cpu, &mapped.to_bytes()?)?, &held)?;
                // The first rows replace themselves.
                let new = Vec::from_iter((1..3).chain(ROWS..ROWS + 300));
                let new_ids = Vec::from_iter(new.iter().map(|&row| all[row]));
                assert_eq!(mapped.upsert(rows.select(new).vectors(), (&new_ids).into())?.replaced, 2);
                held.extend(ROWS..ROWS + 300);
                holds(&*mapped, &held)?;
                assert!(fs::read(path).unwrap() == file);
                if step == 3 {
                    let older = load_mapped(&cpu, path)?;
                    mapped.save(path)?;
                    holds(&*load(&cpu, path)?, &held)?;
                    holds(&*older, &Vec::from_iter(0..ROWS))?;
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_change_without_memory_leaves_a_mapped_index_as_it_was() -> Result<()> {
    let (cpu, rows) = (Device::cpu(), rows_for("flat", 600, 1));
    let lists = ivf::Index::build(&cpu, &rows, &params("sq8").originals(Originals::Host))?;
    let kinds: [Box<dyn Index>; 2] =
        [Box::new(lists), Box::new(flat::Index::build(&cpu, &rows, &flat::IndexParams::new())?)];
    for index in kinds {
        with_path(|path| {
            write(path, &index.to_bytes()?);
            let (mut mapped, file, new) =
                (load_mapped(&cpu, path)?, fs::read(path).unwrap(), rows.select(0..9));
            let report = fail_each_allocation(
                &cpu,
                &mut mapped,
                |mapped| mapped.upsert(new.vectors(), (&Vec::from_iter(300..309)).into()),
                |mapped| mapped.to_bytes().map(|bytes| assert!(bytes == file)),
            )?;
            assert_eq!(report.replaced, 9);
            assert_eq!(mapped.reconstruct((&Vec::from_iter(300..309)).into())?.to_vec()?, new.values());
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn every_fixture_is_mapped() -> Result<()> {
    let (cpu, mut count) = (Device::cpu(), 0);
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/index_files/fixtures")).unwrap() {
        let path = entry.unwrap().path();
        match path.extension().and_then(|ending| ending.to_str()) {
            Some("faiss") => _ = assert_error(load_mapped(&cpu, &path), &["Faiss", "warpnear import"]),
            Some("index") => {
                let (mapped, loaded) = (load_mapped(&cpu, &path)?, load(&cpu, &path)?);
                let queries = Rows::gaussian([9, loaded.dim()], 1);
                assert!(
                    found(&*mapped, &queries, Request::new())? == found(&*loaded, &queries, Request::new())?
                );
                assert!(mapped.is_mapped() && mapped.to_bytes()? == loaded.to_bytes()?, "{path:?}");
                count += 1;
            }
            _ => {}
        }
    }
    assert!(count >= 11);
    Ok(())
}

#[test]
fn damage_is_an_error_and_nonsense_does_no_harm() {
    let flat = include_bytes!("fixtures/v2-flat.index");
    with_path(|path| {
        let is_read = |content: &[u8]| {
            write(path, content);
            let Ok(index) = load_mapped(&Device::cpu(), path) else { return false };
            found(&*index, &Rows::gaussian([1, index.dim()], 1), Request::new()).unwrap();
            true
        };
        for original in [fixtures::IVF[1], fixtures::CAGRA, flat] {
            for content in damaged(original).step_by(5) {
                assert_eq!(is_read(&content), content == original);
                is_read(&damage::sealed(content));
            }
        }
    });
}

#[cfg(unix)]
#[test]
fn a_file_that_is_written_into_is_no_longer_read() -> Result<()> {
    for (turn, (index, rows)) in exact_kinds()?.into_iter().enumerate() {
        with_path(|path| {
            write(path, &index.to_bytes()?);
            // A clock's tick may be longer than this test.
            fs::File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            let (mut mapped, length) = (load_mapped(&Device::cpu(), path)?, path.metadata().unwrap().len());
            fs::write(path, vec![0xee; length as usize * (turn % 2)]).unwrap();
            let (words, row) = ([path.to_str().unwrap(), "changed while it was mapped"], rows.select(0..1));
            assert_error(found(&*mapped, &row, Request::new()), &words);
            assert_error(mapped.range_search(row.vectors(), 1.0, &Request::new()), &words);
            assert_error(mapped.reconstruct((&[1_000]).into()), &words);
            assert_error(mapped.ids(), &words);
            assert_error(mapped.contains(1_000), &words);
            assert_error(mapped.to_device(&Device::cpu()), &words);
            assert_error(mapped.save(&path.with_extension("copy")), &words);
            assert_error(mapped.add(row.vectors()), &words);
            assert_error(mapped.remove((&[1_000]).into()), &words);
            Ok(())
        })?;
    }
    Ok(())
}

fn a_card_leaves_host_originals_in_the_file(device: &Device) -> Result<()> {
    let (cpu, count) = (Device::cpu(), sized(device, [400, 400, 20_000]));
    let (rows, queries) = (rows_for("flat", count + 20, 1), rows_for("flat", 5, 2));
    let (first, request) = (rows.select(0..count), Request::new().probes(LISTS).oversample(20.0));
    let reference = Reference::new(&rows, &queries, Metric::L2);
    with_path(|path| {
        ivf::Index::build(&cpu, &first, &params("sq6").originals(Originals::Host))?.save(path)?;
        let mut mapped = load_mapped(device, path)?;
        assert!(mapped.is_mapped() && mapped.device() == device);
        reference.assert_exact_among(found(&*mapped, &queries, request.clone())?, |_| 0..count);
        mapped.add(rows.select(count..count + 20).vectors())?;
        mapped.remove((&Vec::from_iter(0..50)).into())?;
        reference.assert_exact_among(found(&*mapped, &queries, request)?, |_| 50..count + 20);
        drop(mapped);

        let graph = cagra::Index::build(&cpu, &first, &cagra::IndexParams::new().degree(8))?;
        for index in [Box::new(graph) as Box<dyn Index>, Box::new(small_index("sq8", &params("sq8"))?)] {
            write(path, &index.to_bytes()?);
            assert_error(load_mapped(device, path), &["cannot stay in its file", "the device cpu"]);
            let (copy, loaded) = (load_mapped(&cpu, path)?.to_device(device)?, load(device, path)?);
            assert!(found(&*copy, &queries, Request::new())? == found(&*loaded, &queries, Request::new())?);
        }
        Ok(())
    })
}
on_devices!(a_card_leaves_host_originals_in_the_file: simulator, cuda);

fn files_of_many_pieces_are_whole(device: &Device) -> Result<()> {
    let (cpu, ids) = (Device::cpu(), ids(0..30_000));
    let rows = Rows::gaussian([ids.len(), 100], 1);
    let mut exact = flat::Index::build_with_ids(device, &rows, &ids, &flat::IndexParams::new())?;
    let params = params("sq8").originals(Originals::Host).id_storage(IdStorage::Device32);
    let mut lists = ivf::Index::train(device, &rows.select(0..2_000), &params)?;
    lists.set_probes(Some(1))?;
    lists.add_with_ids(&rows, &ids)?;
    exact.remove(&ids[..99])?;
    for (index, first) in [(&exact as &dyn Index, 99), (&lists, 0)] {
        with_path(|path| {
            index.save(path)?;
            let file = fs::read(path).unwrap();
            assert!(damage::sealed(file.clone()) == file);
            for copy in [load(device, path)?, load_mapped(&cpu, path)?] {
                assert!(copy.reconstruct(ids[first..].into())?.to_vec()? == rows.values()[first * 100..]);
                assert!(copy.to_bytes()? == file);
            }
            Ok(())
        })?;
    }
    Ok(())
}
on_devices!(files_of_many_pieces_are_whole: cpu, cuda);
