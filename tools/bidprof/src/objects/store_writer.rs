// SPDX-License-Identifier: GPL-2.0

//! Writes to the store, and prunes it. Call every method but `open` as the store's owner.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use bidprof_format::{BuildId, Digest, Fingerprint};
use foldhash::HashMap;
use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;

use super::elf::Elf;
use super::fingerprint::check_size;
use super::hash_cache;
use super::store::{Store, TREE};
use crate::pool::lock;
use crate::private::{Draft, Folder, PRIVATE};
use crate::sudo::{self, Invoker};
use crate::{procfs, text};

const MAX_CACHED_HASHES: usize = 1 << 14;
/// The store leaves this much of its file system free, or a twentieth if that is less.
const RESERVE: u64 = 1 << 30;
/// Without a limit, the store is searched for leftovers only this often.
const TIDY_INTERVAL: Duration = Duration::from_secs(24 * 3600);

pub struct StoreWriter {
    /// For messages.
    pub name: String,
    /// `None` if it is bidprof's own user.
    pub owner: Option<&'static Invoker>,
    tree: Folder,
    /// Others could read the tree until now.
    was_open: bool,
    limit: Option<u64>,
    usage: Mutex<Usage>,
}

/// Bytes.
#[derive(Default)]
struct Usage {
    /// An upper bound, once the tree has been tidied.
    in_tree: u64,
    in_drafts: u64,
}

fn open_tree(store: &Store) -> io::Result<(Folder, bool)> {
    let root = Folder::open(&store.root)?;
    let was_open =
        fs::statat(&root.0, TREE, AtFlags::empty()).is_ok_and(|it| it.st_mode & 0o077 != 0);
    let tree = root.private_child(TREE)?;
    // Not where it has other uses, as in `--store /tmp`.
    let status = fs::fstat(&root.0)?;
    let is_own =
        status.st_uid == rustix::process::geteuid().as_raw() && status.st_mode & 0o1000 == 0;
    if is_own && status.st_mode & 0o077 != 0 && root.list().len() == 1 {
        fs::chmod(root.path(), Mode::RWXU)?;
    }
    Ok((tree, was_open))
}

/// The folder and the name that a `.build-id` tree has for an ID.
fn split(id: &BuildId) -> (String, String) {
    let mut folder = id.to_string();
    let rest = folder.split_off(2);
    (folder, rest)
}

impl StoreWriter {
    pub fn open(store: &Store, limit: Option<u64>) -> io::Result<Self> {
        let ((tree, was_open), owner) = sudo::invoker_first(|| open_tree(store))?;
        Ok(Self {
            name: text::path(&store.root),
            owner,
            tree,
            was_open,
            limit,
            usage: Mutex::default(),
        })
    }

    pub fn cached_hash(&self, key: Digest) -> Option<hash_cache::CachedHash> {
        let folder = self.tree.private_child(hash_cache::FOLDER).ok()?;
        hash_cache::CachedHash::read(folder.read(&key.to_string()).ok()?)
    }

    pub fn cache_hash(&self, key: Digest, entry: &hash_cache::CachedHash) -> io::Result<()> {
        let (folder, name) = (
            self.tree.private_child(hash_cache::FOLDER)?,
            key.to_string(),
        );
        let _ = folder.remove(&name);
        folder.create(&name)?.write_all(&entry.encode())
    }

    /// Returns whether the store has this file, and marks it as just used.
    pub fn touch(&self, id: &BuildId, fingerprint: &Fingerprint) -> bool {
        let (folder, rest) = split(id);
        let file = self
            .tree
            .private_child(&folder)
            .and_then(|it| it.read(&format!("{rest}.{}", fingerprint.file)));
        file.is_ok_and(|file| {
            let _ = file.set_modified(SystemTime::now());
            file.metadata().is_ok_and(|it| it.len() == fingerprint.size) && Elf::read(&file).is_ok()
        })
    }

    /// Gives a copy of `file` to `keep`. A hard link would change when it is rewritten in place.
    fn copy<T>(&self, file: &File, keep: impl FnOnce(Draft) -> io::Result<T>) -> io::Result<T> {
        let metadata = file.metadata()?;
        check_size(&metadata)?;
        let size = metadata.len();
        if self.limit.is_some_and(|limit| size > limit) {
            return Err(io::Error::other("it is larger than --max-store"));
        }
        lock(&self.usage).in_drafts += size;
        let kept = self
            .enforce_limit(false)
            .and_then(|()| keep(self.draft(file, size)?));
        let mut usage = lock(&self.usage);
        usage.in_drafts -= size;
        usage.in_tree += size;
        kept
    }

    fn enforce_limit(&self, must_scan: bool) -> io::Result<()> {
        let mut usage = lock(&self.usage);
        let room = self
            .limit
            .unwrap_or(u64::MAX)
            .saturating_sub(usage.in_drafts);
        if must_scan || usage.in_tree > room {
            usage.in_tree = self.prune(room)?;
        }
        Ok(())
    }

    fn draft(&self, mut file: &File, size: u64) -> io::Result<Draft> {
        let space = fs::fstatvfs(&self.tree.0)?;
        let reserve = RESERVE.min(space.f_blocks.saturating_mul(space.f_frsize) / 20);
        if space.f_blocks > 0 && space.f_bavail.saturating_mul(space.f_frsize) < size + reserve {
            return Err(Errno::NOSPC.into());
        }

        let mut draft = self.tree.draft()?;
        file.rewind()?;
        io::copy(&mut file.take(size), &mut draft.file)?;
        Ok(draft)
    }

    /// `identify` is given the copy.
    pub fn add(
        &self,
        id: Option<&BuildId>,
        file: &File,
        identify: impl FnOnce(&File) -> io::Result<Fingerprint>,
    ) -> io::Result<Fingerprint> {
        self.copy(file, |draft| {
            let fingerprint = identify(&draft.file)?;
            self.commit(id, draft, fingerprint)
        })
    }

    fn commit(
        &self,
        id: Option<&BuildId>,
        draft: Draft,
        fingerprint: Fingerprint,
    ) -> io::Result<Fingerprint> {
        let hash = BuildId::new(&fingerprint.file.0).expect("a SHA-1 has 20 bytes");
        let (folder, rest) = split(id.unwrap_or(&hash));
        let (folder, name) = (
            self.tree.private_child(&folder)?,
            format!("{rest}.{}", fingerprint.file),
        );
        if self.touch(id.unwrap_or(&hash), &fingerprint) {
            return Ok(fingerprint);
        }
        draft.keep_as(&folder, &name)?;

        if !folder
            .read(&rest)
            .is_ok_and(|first| Elf::read(&first).is_ok_and(|elf| elf.id.as_ref() == id))
        {
            let _ = folder.remove(&rest);
            // Some file systems have no links.
            let _ = fs::linkat(&folder.0, &name, &folder.0, &rest, AtFlags::empty());
        }
        Ok(fingerprint)
    }

    pub fn add_debug_file(
        &self,
        id: &BuildId,
        binary: &Fingerprint,
        kind: &str,
        file: &File,
    ) -> io::Result<()> {
        let (folder, rest) = split(id);
        let (folder, name) = (
            self.tree.private_child(&folder)?,
            format!("{rest}.{}.{kind}", binary.file),
        );
        match folder.read(&name) {
            Ok(_) => Ok(()),
            Err(_) => self.copy(file, |draft| draft.keep_as(&folder, &name)),
        }
    }

    /// Removes what killed recorders left, makes an older store private, and keeps to the limit.
    pub fn tidy(&self) -> io::Result<()> {
        let seen = self.tree.private_child(hash_cache::FOLDER)?;
        let stamp = seen.read("tidied").and_then(|it| it.metadata()?.modified());
        let is_recent = stamp.is_ok_and(|it| it.elapsed().is_ok_and(|age| age < TIDY_INTERVAL));
        sweep(&self.tree, self.tree.list());
        if self.limit.is_some() || self.was_open || !is_recent {
            self.enforce_limit(true)?;
            let _ = seen.remove("tidied");
            let _ = seen.create("tidied");
        }
        Ok(())
    }

    /// Removes the files that were used the longest ago. Returns the bytes that are left.
    fn prune(&self, limit: u64) -> io::Result<u64> {
        // By inode: when it was used, its size and its names.
        let mut files: HashMap<u64, (_, u64, Vec<String>)> = HashMap::default();
        for (name, _) in self.tree.list().into_iter().filter(|(_, it)| it.is_dir()) {
            let folder = self.tree.private_child(&name)?;
            let mut entries = sweep(&folder, folder.list());
            if name == hash_cache::FOLDER {
                entries.sort_by_key(|(_, it)| -it.mtime());
                entries
                    .iter()
                    .skip(MAX_CACHED_HASHES)
                    .for_each(|(name, _)| _ = folder.remove(name));
                continue;
            }
            for (entry, it) in entries {
                let file = files.entry(it.ino()).or_insert((
                    (it.mtime(), it.mtime_nsec()),
                    it.len(),
                    Vec::new(),
                ));
                file.2.push(format!("{name}/{entry}"));
            }
        }
        let mut files: Vec<_> = files.into_values().collect();
        files.sort();
        let mut used: u64 = files.iter().map(|(_, size, _)| size).sum();
        // Some room is left, or a full store would be searched again for every new file.
        let target = if used > limit {
            limit - limit / 10
        } else {
            limit
        };
        for (_, size, names) in files {
            if used <= target {
                break;
            }
            names.iter().for_each(|name| _ = self.tree.remove(name));
            used -= size;
        }
        Ok(used)
    }
}

/// Removes abandoned drafts, and makes the other files private. Returns those.
fn sweep(folder: &Folder, mut entries: Vec<(String, Metadata)>) -> Vec<(String, Metadata)> {
    entries.retain(|(name, metadata)| {
        let is_draft = name.starts_with(Draft::PREFIX);
        if is_draft && folder.is_abandoned(name) {
            let _ = folder.remove(name);
        } else if metadata.mode() & 0o077 != 0 && metadata.nlink() == 1 {
            let _ = folder
                .read(name)
                .map(|file| fs::chmod(procfs::path_of(&file), PRIVATE));
        }
        metadata.is_file() && !is_draft
    });
    entries
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::objects::fingerprint::fingerprint;
    use crate::objects::store::{entries, tree_path};

    struct Fixture {
        folder: tempfile::TempDir,
        program: Vec<u8>,
        id: BuildId,
    }

    impl Fixture {
        fn new() -> Self {
            let program = fs::read("/bin/true").unwrap();
            let id = Elf::parse(&*program).unwrap().id.unwrap();
            Self {
                folder: tempfile::tempdir().unwrap(),
                program,
                id,
            }
        }

        fn open(&self, limit: Option<u64>) -> StoreWriter {
            let writer = StoreWriter::open(
                &Store {
                    root: self.folder.path().into(),
                },
                limit,
            )
            .unwrap();
            writer.tidy().unwrap();
            writer
        }

        /// Adds the program with one more byte, which keeps its ID.
        fn add(&self, writer: &StoreWriter, last: u8) -> Fingerprint {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&[&self.program[..], &[last]].concat())
                .unwrap();
            writer
                .add(Some(&self.id), &file, |copy| {
                    fingerprint(copy, &Elf::default())
                })
                .unwrap()
        }

        fn last_bytes(&self) -> Vec<u8> {
            let paths = entries(self.folder.path(), &self.id);
            let mut bytes: Vec<_> = paths
                .iter()
                .filter_map(|it| fs::read(it).unwrap().pop())
                .collect();
            bytes.sort();
            bytes
        }
    }

    #[test]
    fn no_file_takes_over_an_entry_and_damage_is_mended() {
        let it = Fixture::new();
        let writer = it.open(None);
        let (first, _) = (it.add(&writer, 1), it.add(&writer, 2));
        assert_eq!(it.last_bytes(), [1, 1, 2]);

        fs::write(tree_path(it.folder.path(), &it.id), vec![0; 1 << 20]).unwrap();
        assert!(!writer.touch(&it.id, &first));
        it.add(&writer, 1);
        assert_eq!(it.last_bytes(), [1, 1, 2]);
    }

    #[test]
    fn the_least_recently_used_file_makes_room() {
        let it = Fixture::new();
        let writer = it.open(Some(it.program.len() as u64 * 5 / 2));
        let (first, _) = (it.add(&writer, 1), it.add(&writer, 2));
        assert!(writer.touch(&it.id, &first));
        it.add(&writer, 3);
        assert_eq!(it.last_bytes(), [1, 1, 3]);
    }

    #[test]
    fn an_older_store_becomes_private_and_loses_its_leftovers() {
        let it = Fixture::new();
        let path = tree_path(it.folder.path(), &it.id);
        let leftover = path.with_file_name(".tmpAbCdEf");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &it.program).unwrap();
        fs::write(&leftover, "half").unwrap();
        let all: Vec<_> = path.ancestors().take(4).collect();
        all.iter()
            .for_each(|it| fs::set_permissions(it, PermissionsExt::from_mode(0o755)).unwrap());

        it.open(None);
        assert!(
            all.iter()
                .all(|it| fs::metadata(it).unwrap().mode() & 0o077 == 0)
        );
        assert!(!leftover.exists());
    }
}
