// SPDX-License-Identifier: GPL-2.0

//! Finds the files that have a given ID. A name or a path is only a hint: each file is checked.

use std::cell::{OnceCell, RefCell};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bidprof_format::{BuildId, Fingerprint, Identity, Object, ObjectKind};
use foldhash::HashSet;
use rustix::fs::{MemfdFlags, memfd_create};

use super::debuginfod::{Artifact, Debuginfod};
use super::index::{FolderIndex, is_package};
use crate::files::open_regular;
use crate::objects::elf::{self, Elf};
use crate::objects::hash_cache;
use crate::objects::store::{self, TREE, tree_path};
use crate::text::{self, say};

const SYSTEM_DEBUG_DIRECTORY: &str = "/usr/lib/debug";
/// Go derives this from the word "redacted", so every Go program that Bazel builds has it.
const BAZEL_GO_ID: &str = "b78919aff001d8366249403a2544fba2d833084f";

/// An ELF file that may be the one that was mapped, or its debug file.
pub struct Candidate {
    pub path: PathBuf,
    pub file: File,
    pub elf: Elf,
    /// It came out of the recording itself.
    pub is_recorded_image: bool,
}

impl Candidate {
    pub fn open(path: PathBuf) -> Result<Self> {
        Self::new(open_regular(&path)?, path, false)
    }

    fn in_memory(image: &[u8]) -> Result<Self> {
        let mut file = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC)?);
        file.write_all(image)?;
        Self::new(file, "[vdso]".into(), true)
    }

    fn new(file: File, path: PathBuf, is_recorded_image: bool) -> Result<Self> {
        Ok(Self {
            path,
            elf: Elf::read(&file)?,
            file,
            is_recorded_image,
        })
    }

    fn has_id_of(&self, object: &Object) -> bool {
        match (object.kind, &self.elf.id) {
            (ObjectKind::HashedFile, None) => elf::content_id(&self.file).ok() == object.id,
            (_, own) => *own == object.id,
        }
    }

    /// The same for all links to one file.
    pub fn inode(&self) -> Option<(u64, u64)> {
        self.file.metadata().ok().map(|it| (it.dev(), it.ino()))
    }
}

fn recorded_path(object: &Object) -> Option<&Path> {
    let path = object.path.strip_suffix(b" (deleted)");
    Some(Path::new(OsStr::from_bytes(path.unwrap_or(&object.path)))).filter(|it| it.is_absolute())
}

/// Where the object was when it was recorded. Its debug data may still be there.
pub fn recorded_folder(object: &Object) -> Option<&Path> {
    recorded_path(object)?.parent()
}

/// The files for this ID in the `.build-id` tree under `root`.
fn in_tree(root: &Path, id: &BuildId) -> Vec<PathBuf> {
    let mut paths = store::entries(root, id);
    // This is where perf keeps them.
    paths.extend(["elf", "debug"].map(|name| tree_path(root, id).join(name)));
    paths.retain(|path| path.exists() && !path.is_dir());
    paths
}

#[derive(Default)]
pub struct Locator {
    /// Nothing is looked for where an object ran or was built, as that file system may hang.
    pub avoids_recorded_paths: bool,
    store: Option<PathBuf>,
    folders: Vec<PathBuf>,
    index: OnceCell<FolderIndex>,
    /// `None` until it is first needed. `Some(None)` if there is no server, or it is down.
    debuginfod: RefCell<Option<Option<Debuginfod>>>,
}

impl Locator {
    pub fn new(store: Option<PathBuf>, folders: &[PathBuf]) -> Result<Self> {
        for folder in folders {
            fs::read_dir(folder).with_context(|| format!("--symbols {}", text::path(folder)))?;
        }
        Ok(Self {
            store,
            folders: folders.to_vec(),
            ..Self::default()
        })
    }

    fn index(&self) -> &FolderIndex {
        self.index.get_or_init(|| FolderIndex::new(&self.folders))
    }

    fn stored(&self, id: &BuildId) -> Vec<PathBuf> {
        let store = self.store.as_ref();
        store.map_or(Vec::new(), |root| in_tree(root, id))
    }

    /// Whether `candidate` is the store's copy with this fingerprint. The recorder has hashed that
    /// copy, so its name can be trusted, unlike a name in any other tree.
    pub fn is_stored_as(&self, candidate: &Candidate, it: &Fingerprint) -> bool {
        let (Some(root), Some(id)) = (&self.store, &candidate.elf.id) else {
            return false;
        };
        let metadata = candidate.file.metadata();
        candidate.path == tree_path(root, id).with_extension(it.file.to_string())
            && metadata.is_ok_and(|metadata| metadata.len() == it.size)
    }

    /// Gives an unread object its fingerprint, if a later recorder has stored it unchanged.
    pub fn identify(&self, object: &mut Object) {
        let (Identity::Unread, Some(key), Some(root)) = (object.identity, &object.key, &self.store)
        else {
            return;
        };
        let folder = root.join(TREE).join(hash_cache::FOLDER);
        let file = open_regular(&folder.join(key.digest.to_string()));
        let Some(entry) = file.ok().and_then(hash_cache::CachedHash::read) else {
            return;
        };
        if !key.ctime.contains(&entry.ctime) || object.id.is_some() && object.id != entry.id {
            return;
        }
        if entry.id.is_none() {
            object.kind = ObjectKind::HashedFile;
        }
        object.id = entry.id.or(BuildId::new(&entry.fingerprint.file.0));
        object.identity = Identity::Known(entry.fingerprint);
    }

    fn in_other_trees(&self, id: &BuildId) -> Vec<PathBuf> {
        let trees = self.folders.iter().map(PathBuf::as_path);
        let trees = trees.chain([Path::new(SYSTEM_DEBUG_DIRECTORY)]);
        trees.flat_map(|root| in_tree(root, id)).collect()
    }

    fn paths_in_trees(&self, id: Option<&BuildId>) -> Vec<PathBuf> {
        id.map_or(Vec::new(), |id| {
            [self.stored(id), self.in_other_trees(id)].concat()
        })
    }

    pub fn paths_with_id(&self, id: &BuildId) -> Vec<PathBuf> {
        [
            &self.paths_in_trees(Some(id)),
            self.index().with_id(Some(id)),
        ]
        .concat()
    }

    /// Whether the store has a file with this ID that must not be used. Anybody can run a program
    /// with any ID, so the store is trusted only if the recorder has read the mapped file.
    /// Version 1 does not record that, and is trusted unless the ID is known to be shared.
    pub fn distrusts_store(&self, object: &Object) -> bool {
        let Some(id) = &object.id else { return false };
        let is_doubtful = match object.identity {
            Identity::Unread => true,
            Identity::Unstated => id.to_string() == BAZEL_GO_ID,
            Identity::Known(_) | Identity::Ambiguous => false,
        };
        is_doubtful && !self.stored(id).is_empty()
    }

    /// The files in the `--symbols` folders that have the same file name as `path`.
    pub fn paths_named(&self, path: &Path) -> Vec<PathBuf> {
        let paths = path.file_name().and_then(|it| self.index().by_name.get(it));
        paths.cloned().unwrap_or_default()
    }

    /// Where the file that a `.gnu_debuglink` names may be.
    pub fn linked_paths(&self, object: &Object, name: &Path) -> Vec<PathBuf> {
        let mut paths = self.paths_named(name);
        if let (Some(folder), Some(name)) = (recorded_folder(object), name.file_name()) {
            let below_root = folder.strip_prefix("/").unwrap_or(folder);
            let system = Path::new(SYSTEM_DEBUG_DIRECTORY).join(below_root);
            if !self.avoids_recorded_paths {
                paths.extend([folder, &folder.join(".debug")].map(|it| it.join(name)));
            }
            paths.push(system.join(name));
        }
        paths.retain(|path| path.exists());
        paths.extend(self.paths_in_trees(object.id.as_ref()));
        paths
    }

    /// The `.dwp` files that may be the object's.
    pub fn packages(&self, object: &Object) -> Vec<PathBuf> {
        let mut paths = self.paths_in_trees(object.id.as_ref());
        paths.retain(|path| is_package(path));
        paths.extend_from_slice(&self.index().packages);
        if self.avoids_recorded_paths {
            return paths;
        }
        let beside =
            recorded_path(object).map(|it| [it.as_os_str(), ".dwp".as_ref()].join(OsStr::new("")));
        paths.extend(beside.map(PathBuf::from).filter(|path| path.exists()));
        paths
    }

    /// The files on this machine that have the object's ID, the likeliest first, and the errors of
    /// those that cannot be read.
    pub fn find(&self, object: &Object) -> impl Iterator<Item = Result<Candidate>> {
        let mut paths = match &object.id {
            Some(id) if self.distrusts_store(object) => {
                [&self.in_other_trees(id), self.index().with_id(Some(id))].concat()
            }
            Some(id) => self.paths_with_id(id),
            None => Vec::new(),
        };
        if object.kind == ObjectKind::HashedFile && object.id.is_some() {
            paths.extend_from_slice(self.index().with_id(None));
        }
        paths.retain(|path| !is_package(path));
        if let Identity::Known(mapped) = object.identity {
            let digest = mapped.file.to_string();
            paths.sort_by_key(|path| path.extension() != Some(digest.as_ref()));
        }
        let open = |path: PathBuf| Candidate::open(path.clone()).with_context(|| text::path(&path));
        let mut seen = HashSet::default();
        let files = paths
            .into_iter()
            .map(open)
            .filter(move |opened| match opened {
                Ok(it) => seen.insert(it.inode()) && it.has_id_of(object),
                Err(_) => true,
            });
        let image = || Candidate::in_memory(&object.image).context("[vdso]");
        let image = (!object.image.is_empty()).then(image);
        image.into_iter().chain(files)
    }

    pub fn download(&self, object: &Object, artifact: Artifact) -> Option<Candidate> {
        let (ObjectKind::File, Some(id)) = (object.kind, &object.id) else {
            return None;
        };
        let candidate = Candidate::open(self.fetch(id, artifact)?).ok();
        candidate.filter(|it| it.has_id_of(object))
    }

    /// For the sandbox, which must neither use nor close its parent's connections.
    pub fn download_debug_file(&self, id: &BuildId) -> Option<PathBuf> {
        let inherited = self.debuginfod.borrow_mut().take_if(|it| it.is_some());
        std::mem::forget(inherited);
        self.fetch(id, Artifact::DebugFile)
    }

    fn fetch(&self, id: &BuildId, artifact: Artifact) -> Option<PathBuf> {
        let mut client = self.debuginfod.borrow_mut();
        let client = client.get_or_insert_with(Debuginfod::from_environment);
        let error = match client.as_mut()?.fetch(id, artifact) {
            Ok(path) => return Some(path),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Err(error) => error,
        };
        say!("warning: debuginfod failed for {id}: {error}");
        // Stop asking a server that is down, or every further ID would wait for it too.
        if let Some(libc::ECONNREFUSED | libc::EHOSTUNREACH | libc::ETIME) = error.raw_os_error() {
            *client = None;
        }
        None
    }
}
