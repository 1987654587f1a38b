// SPDX-License-Identifier: GPL-2.0

//! The file of a uprobe, and whether a probe on its function would see the calls.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol, ReadCache, SymbolFlags};

use crate::{files, text};

fn search(name: &str) -> Option<PathBuf> {
    let multiarch = format!(
        "/usr/lib/{0}-linux-gnu:/lib/{0}-linux-gnu",
        env::consts::ARCH
    );
    let (setting, usual) = match name.ends_with(".so") || name.contains(".so.") {
        true => (
            "LD_LIBRARY_PATH",
            format!("/usr/lib64:/usr/lib:{multiarch}"),
        ),
        false => ("PATH", "/usr/bin:/usr/sbin".into()),
    };
    let chosen = env::var_os(setting).unwrap_or_default();
    let folders = env::split_paths(&chosen).chain(env::split_paths(&usual));
    let folders = folders.filter(|folder| !folder.as_os_str().is_empty());
    folders
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

pub fn find(file: &str, function: &str) -> Result<PathBuf> {
    let path = match file.contains('/') {
        true => file.into(),
        false => search(file).context("no library or program has that name; give its path")?,
    };
    let cache = ReadCache::new(files::open_regular(&path).with_context(|| text::path(&path))?);
    let elf = object::File::parse(&cache)
        .with_context(|| format!("{} is not an ELF file", text::path(&path)))?;

    // With no version, a name stands for the newest. glibc's memcpy also has an old, plain one.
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
