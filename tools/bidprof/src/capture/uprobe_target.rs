// SPDX-License-Identifier: GPL-2.0

//! Finds the file of a uprobe, and refuses a function whose calls the probe would miss.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol, ReadCache, SymbolFlags};

use crate::{files, text};

fn search(name: &str) -> Option<PathBuf> {
    let (setting, usual) = if name.ends_with(".so") || name.contains(".so.") {
        let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
        let usual = format!("/usr/lib64:/usr/lib:/usr/{multiarch}:/{multiarch}");
        ("LD_LIBRARY_PATH", usual)
    } else {
        ("PATH", "/usr/bin:/usr/sbin".into())
    };
    let chosen = env::var_os(setting).unwrap_or_default();
    let folders = env::split_paths(&chosen).chain(env::split_paths(&usual));
    let folders = folders.filter(|folder| !folder.as_os_str().is_empty());
    folders
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

pub fn find(file: &str, function: &str) -> Result<PathBuf> {
    let path = if file.contains('/') {
        file.into()
    } else {
        search(file).context("no library or program has that name; give its path")?
    };
    let cache = ReadCache::new(files::open_regular(&path).with_context(|| text::path(&path))?);
    let elf = object::File::parse(&cache)
        .with_context(|| format!("{} is not an ELF file", text::path(&path)))?;

    // A name without a version stands for the newest one. So an ifunc of any version counts:
    // glibc's memcpy is an ifunc, and also has an old version that is a plain function.
    let name = function.split_once("@@").map_or(function, |(name, _)| name);
    let is_named = |found: &str| found.split('@').next() == Some(name);
    let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
    let is_indirect = symbols.any(|symbol| {
        matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info & 0xf == object::elf::STT_GNU_IFUNC)
            && symbol.name().is_ok_and(is_named)
    });
    ensure!(
        !is_indirect,
        "{name} is an ifunc: each process picks one of several implementations, and calls go \
         straight there; probe the implementation by its own name, or a caller"
    );
    Ok(path)
}
