//! A save replaces its file in one step, and changes under a lock lose nothing.

use std::fs;

use warpnear_ivf::Index;
use warpnear_store::FileLock;
use warpnear_store::internal::{Draft, Writer};
use warpnear_tests::{Error, assert_error, on_threads};

use super::*;

#[test]
fn a_save_that_fails_halfway_leaves_the_old_file_and_no_other() -> Result<()> {
    with_path(|path| {
        small_index("flat", &params("flat"))?.save(path)?;
        let before = fs::read(path).unwrap();
        let pieces = [Ok(vec![0u8; 1 << 20]), Err(Error::InvalidInput("the card is gone".into()))];
        assert_error(Writer::save(path, "ivf", |out| out.pieces("codes", 2 << 20, pieces)), &["gone"]);
        assert_eq!(fs::read(path).unwrap(), before);
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
        Ok(())
    })
}

#[test]
fn a_save_deletes_what_a_killed_one_left_and_not_what_another_is_writing() -> Result<()> {
    with_path(|path| {
        let files = || fs::read_dir(path.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
        let killed = Draft::new(path)?;
        let left = files().next().unwrap();
        drop(killed);
        let running = Draft::new(path)?;
        fs::write(&left, "half an index").unwrap();
        small_index("flat", &params("flat"))?.save(path)?;
        running.publish()?;
        assert_eq!(Vec::from_iter(files()), [path]);
        Ok(())
    })
}

#[test]
fn a_bad_place_is_named() -> Result<()> {
    let index = small_index("flat", &params("flat"))?;
    with_path(|path| {
        assert_error(index.save(path.join("inside")), &["inside"]);
        assert_error(index.save(path.parent().unwrap()), &["not a regular file"]);
        assert_error(Index::load(&Device::cpu(), path), &["index"]);
    });
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_follows_a_link_and_keeps_permissions() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    with_path(|path| {
        let link = path.with_file_name("link");
        fs::write(path, "old").unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(path, &link).unwrap();
        small_index("flat", &params("flat"))?.save(&link)?;
        assert!(link.is_symlink());
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(Index::load(&Device::cpu(), path)?.len(), 300);
        Ok(())
    })
}

#[test]
fn writers_take_turns_and_readers_see_whole_files() -> Result<()> {
    let (cpu, row) = (Device::cpu(), rows_for("flat", 1, 2));
    with_path(|path| {
        small_index("flat", &params("flat"))?.save(path)?;
        on_threads(6, |_| {
            (0..5).try_for_each(|_| {
                Index::load(&cpu, path)?;
                let _lock = FileLock::acquire(path)?;
                let mut index = Index::load(&cpu, path)?;
                index.add(&row)?;
                index.save(path)
            })
        })?;
        assert_eq!(Index::load(&cpu, path)?.len(), 330);
        Ok(())
    })
}
