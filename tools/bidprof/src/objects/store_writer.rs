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
use super::fingerprint::{check_size, id_or_digest};
use super::hash_cache::{self, CachedHash};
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
    /// The store's path, for messages.
    pub name: String,
    /// `None` if the store belongs to bidprof's own user.
    pub owner: Option<&'static Invoker>,
    tree: Folder,
    /// Other users could read the tree before this run, so its files must be made private.
    was_open: bool,
    limit: Option<u64>,
    usage: Mutex<Usage>,
}

/// The size of the store in bytes.
#[derive(Default)]
struct Usage {
    /// An upper bound, once the tree has been tidied.
    in_tree: u64,
    /// The files that are being copied.
    in_drafts: u64,
}

/// Also returns whether other users could read the tree until now.
fn open_tree(store: &Store) -> io::Result<(Folder, bool)> {
    let root = Folder::open(&store.root)?;
    let was_open =
        fs::statat(&root.0, TREE, AtFlags::empty()).is_ok_and(|it| it.st_mode & 0o077 != 0);
    let tree = root.private_child(TREE)?;
    // Make the root private too, unless it has other uses, as in `--store /tmp`.
    let status = fs::fstat(&root.0)?;
    let is_own =
        status.st_uid == rustix::process::geteuid().as_raw() && status.st_mode & 0o1000 == 0;
    if is_own && status.st_mode & 0o077 != 0 && root.list().len() == 1 {
        fs::chmod(root.path(), Mode::RWXU)?;
    }
    Ok((tree, was_open))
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

    /// The folder that has the files with this ID, and the start of their names.
    fn folder_for(&self, id: &BuildId) -> io::Result<(Folder, String)> {
        let id = id.to_string();
        Ok((self.tree.private_child(&id[..2])?, id[2..].into()))
    }

    pub fn cached_hash(&self, key: Digest) -> Option<CachedHash> {
        let folder = self.tree.private_child(hash_cache::FOLDER).ok()?;
        CachedHash::read(folder.read(&key.to_string()).ok()?)
    }

    pub fn cache_hash(&self, key: Digest, entry: &CachedHash) -> io::Result<()> {
        let folder = self.tree.private_child(hash_cache::FOLDER)?;
        let name = key.to_string();
        let _ = folder.remove(&name);
        folder.create(&name)?.write_all(&entry.encode())
    }

    /// Returns whether the store has this file, and marks it as just used.
    pub fn touch(&self, id: &BuildId, fingerprint: &Fingerprint) -> bool {
        let open =
            |(folder, rest): (Folder, _)| folder.read(&format!("{rest}.{}", fingerprint.file));
        let file = self.folder_for(id).and_then(open);
        file.is_ok_and(|file| {
            let _ = file.set_modified(SystemTime::now());
            file.metadata().is_ok_and(|it| it.len() == fingerprint.size) && Elf::read(&file).is_ok()
        })
    }

    /// Copies `file`, and passes the copy to `keep`. A hard link would be cheaper, but would change
    /// if the original were rewritten in place.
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
        let limit = self.limit.unwrap_or(u64::MAX);
        let room = limit.saturating_sub(usage.in_drafts);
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

    /// Adds a binary. `fingerprint_of` is given the copy, which nobody else can change.
    pub fn add(
        &self,
        id: Option<&BuildId>,
        file: &File,
        fingerprint_of: impl FnOnce(&File) -> io::Result<Fingerprint>,
    ) -> io::Result<Fingerprint> {
        self.copy(file, |draft| {
            let fingerprint = fingerprint_of(&draft.file)?;
            let store_id = id_or_digest(id, fingerprint.file);
            if self.touch(&store_id, &fingerprint) {
                return Ok(fingerprint);
            }
            let (folder, rest) = self.folder_for(&store_id)?;
            let name = format!("{rest}.{}", fingerprint.file);
            draft.keep_as(&folder, &name)?;

            // Other tools look for the plain name. It stays with the first intact file that had it.
            let is_intact = |file| Elf::read(&file).is_ok_and(|elf| elf.id.as_ref() == id);
            if !folder.read(&rest).is_ok_and(is_intact) {
                let _ = folder.remove(&rest);
                // Some file systems have no links.
                let _ = fs::linkat(&folder.0, &name, &folder.0, &rest, AtFlags::empty());
            }
            Ok(fingerprint)
        })
    }

    /// Adds a debug file of the binary whose content has this `digest`.
    pub fn add_debug_file(
        &self,
        id: Option<&BuildId>,
        digest: Digest,
        extension: &str,
        file: &File,
    ) -> io::Result<()> {
        let (folder, rest) = self.folder_for(&id_or_digest(id, digest))?;
        let name = format!("{rest}.{digest}.{extension}");
        match folder.read(&name) {
            Ok(_) => Ok(()),
            Err(_) => self.copy(file, |draft| draft.keep_as(&folder, &name)),
        }
    }

    /// Removes what killed recorders left, makes an older store private, and keeps to the limit.
    pub fn tidy(&self) -> io::Result<()> {
        let cache = self.tree.private_child(hash_cache::FOLDER)?;
        let stamp = cache
            .read("tidied")
            .and_then(|it| it.metadata()?.modified());
        let is_recent = stamp.is_ok_and(|it| it.elapsed().is_ok_and(|age| age < TIDY_INTERVAL));
        clean_folder(&self.tree);
        if self.limit.is_some() || self.was_open || !is_recent {
            self.enforce_limit(true)?;
            let _ = cache.remove("tidied");
            let _ = cache.create("tidied");
        }
        Ok(())
    }

    /// Removes the files that were used the longest ago. Returns the bytes that are left.
    fn prune(&self, limit: u64) -> io::Result<u64> {
        let mut by_inode: HashMap<u64, StoredFile> = HashMap::default();
        for (name, _) in self.tree.list().into_iter().filter(|(_, it)| it.is_dir()) {
            let folder = self.tree.private_child(&name)?;
            let mut entries = clean_folder(&folder);
            if name == hash_cache::FOLDER {
                entries.sort_by_key(|(_, it)| -it.mtime());
                for (entry, _) in entries.iter().skip(MAX_CACHED_HASHES) {
                    let _ = folder.remove(entry);
                }
                continue;
            }
            for (entry, metadata) in entries {
                let file = by_inode.entry(metadata.ino()).or_default();
                (file.last_used, file.size) = (metadata.modified().ok(), metadata.len());
                file.paths.push(format!("{name}/{entry}"));
            }
        }
        let mut files: Vec<_> = by_inode.into_values().collect();
        files.sort();
        let mut used: u64 = files.iter().map(|it| it.size).sum();
        // Free a tenth more, or a full store would be searched again for every new file.
        let target = limit - if used > limit { limit / 10 } else { 0 };
        for StoredFile { size, paths, .. } in files {
            if used <= target {
                break;
            }
            paths.iter().for_each(|path| _ = self.tree.remove(path));
            used -= size;
        }
        Ok(used)
    }
}

/// A file with all its hard links. These sort with the least recently used first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct StoredFile {
    last_used: Option<SystemTime>,
    size: u64,
    paths: Vec<String>,
}

/// Removes abandoned drafts, and makes the other files private. Returns the finished files.
fn clean_folder(folder: &Folder) -> Vec<(String, Metadata)> {
    let mut entries = folder.list();
    entries.retain(|(name, metadata)| {
        let is_draft = name.starts_with(Draft::PREFIX);
        if is_draft && folder.is_abandoned(name) {
            let _ = folder.remove(name);
        } else if metadata.mode() & 0o077 != 0 && metadata.nlink() == 1 {
            let file = folder.read(name);
            let _ = file.map(|file| fs::chmod(procfs::path_of(&file), PRIVATE));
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
