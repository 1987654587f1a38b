// SPDX-License-Identifier: GPL-2.0

//! The layout of the store, which has copies of the sampled binaries in a `.build-id` tree.
//!
//! | in `.build-id/XX/` | what |
//! |---|---|
//! | `REST.SHA1` | a binary with the ID `XXREST`, named by its content |
//! | `REST.SHA1.debug`, `REST.SHA1.dwp` | debug files that lay beside it |
//! | `REST` | the first binary that had this ID, for other tools and for bidprof 1.0 |
//!
//! `.build-id/seen/` is the [cache of hashes](super::hash_cache).

use std::path::{Path, PathBuf};
use std::{env, fs};

use bidprof_format::BuildId;

use crate::sudo::Invoker;

pub const TREE: &str = ".build-id";

/// Where a `.build-id` tree under `root` has the binary with this ID.
pub fn tree_path(root: &Path, id: &BuildId) -> PathBuf {
    let id = id.to_string();
    root.join(TREE).join(&id[..2]).join(&id[2..])
}

/// All that the tree under `root` has for this ID: files that were run, and their debug files.
pub fn entries(root: &Path, id: &BuildId) -> Vec<PathBuf> {
    let plain = tree_path(root, id);
    let folder = plain.parent().and_then(|folder| fs::read_dir(folder).ok());
    let entries = folder.into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.retain(|path| path.with_extension("").with_extension("") == plain);
    paths.sort();
    paths
}

pub struct Store {
    pub root: PathBuf,
}

impl Store {
    /// Under sudo, the default is in the home of the user who ran sudo.
    pub fn locate(chosen: Option<&Path>) -> Option<Self> {
        Self::locate_for(chosen, Invoker::find())
    }

    pub fn locate_in_own_home(chosen: Option<&Path>) -> Option<Self> {
        Self::locate_for(chosen, None)
    }

    fn locate_for(chosen: Option<&Path>, invoker: Option<&Invoker>) -> Option<Self> {
        let setting = |name| {
            env::var_os(name)
                .filter(|path| !path.is_empty())
                .map(PathBuf::from)
        };
        let default = || {
            let home = invoker
                .and_then(|invoker| invoker.home.clone())
                .or(setting("HOME"));
            let cache = setting("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")));
            Some(cache?.join("bidprof"))
        };
        let root = chosen
            .map(PathBuf::from)
            .or(setting("BIDPROF_STORE"))
            .or_else(default);
        root.map(|root| Self { root })
    }
}
