// SPDX-License-Identifier: GPL-2.0

//! The other files that DWARF refers to: dwz's shared file, and the `.dwo` and `.dwp` files of
//! split DWARF. Each is checked by the ID in the reference.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use anyhow::{Context, Result, ensure};
use bidprof_format::wire::Fields;
use bidprof_format::{BuildId, Object as Recorded};
use gimli::{Dwarf, DwarfPackage, SectionId};
use object::{Object, ObjectSection};

use super::{Reader, load, section};
use crate::files::open_regular;
use crate::symbolize::locate::{Locator, recorded_folder};
use crate::symbolize::read::image::{Bytes, Image};
use crate::symbolize::sandbox::Sandbox;
use crate::text;

pub struct ExternalFiles<'a> {
    pub sandbox: &'a Sandbox,
    locator: &'a Locator,
    object: &'a Recorded,
    /// The folder of the file that refers to them.
    folder: PathBuf,
    /// The `.dwp` files, once they have been needed.
    packages: Option<Vec<DwarfPackage<Reader>>>,
    pub problems: BTreeSet<String>,
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// DWARF 5's reference to the shared file: a path and a checksum. The shared file itself has the
/// checksum and an empty path.
fn supplement(image: &Image) -> Option<(Bytes, Bytes)> {
    let content = image.section(".debug_sup").ok()?.get(3..)?;
    let (path, rest) = content.split_at(content.iter().position(|&byte| byte == 0)?);
    Some((path, Fields(&rest[1..]).bytes()?))
}

impl<'a> ExternalFiles<'a> {
    pub fn new(
        sandbox: &'a Sandbox,
        locator: &'a Locator,
        object: &'a Recorded,
        referrer: &Path,
    ) -> Self {
        let mut folder = referrer.canonicalize().unwrap_or_default();
        folder.pop();
        Self {
            sandbox,
            locator,
            object,
            folder,
            packages: None,
            problems: BTreeSet::new(),
        }
    }

    fn open(&self, path: &Path) -> Result<Image> {
        Image::map(&open_regular(path)?, self.sandbox)
    }

    /// The first of `paths` that `read` accepts. If there is none, notes why.
    fn first<T>(
        &mut self,
        what: String,
        paths: impl IntoIterator<Item = PathBuf>,
        read: impl Fn(&Image) -> Result<T>,
    ) -> Option<T> {
        let mut cause = "it was not found".to_owned();
        for path in paths.into_iter().filter(|path| path.exists()) {
            match self.open(&path).and_then(|image| read(&image)) {
                Ok(found) => return Some(found),
                Err(error) => cause = format!("{}: {error:#}", text::path(&path)),
            }
        }
        self.problems.insert(format!("{what}: {cause}"));
        None
    }

    pub fn attach_shared(&mut self, image: &Image, dwarf: &mut Dwarf<Reader>) -> Result<()> {
        let Some((path, id)) = image.elf.gnu_debugaltlink()?.or_else(|| supplement(image)) else {
            return Ok(());
        };
        let (path, locator) = (as_path(path), self.locator);
        let build_id = BuildId::new(id).context("its link to a dwz file has no ID")?;
        let mut paths = locator.paths_with_id(&build_id);
        paths.push(self.folder.join(path));
        paths.extend(locator.paths_named(path));
        let download = std::iter::once_with(|| locator.download_debug_file(&build_id));
        let what = format!("its dwz file {} ({build_id})", text::path(path));
        let shared = self.first(what, paths.into_iter().chain(download.flatten()), |image| {
            let own = image.elf.build_id()?.or_else(|| Some(supplement(image)?.1));
            ensure!(own == Some(id), "it has another ID");
            load(image)
        });
        dwarf.sup = shared.map(Arc::new);
        Ok(())
    }

    fn read_packages(&mut self) -> Vec<DwarfPackage<Reader>> {
        let mut packages = Vec::new();
        for path in self.locator.packages(self.object) {
            let package = self.open(&path).and_then(|image| {
                let empty = Reader::new(&[], image.endian());
                DwarfPackage::load(|id| section(&image, id.dwo_name()), empty)
            });
            match package {
                Ok(package) => packages.push(package),
                Err(error) => {
                    let path = text::path(&path);
                    self.problems.insert(format!("{path}: {error:#}"));
                }
            }
        }
        packages
    }

    pub fn split_unit(&mut self, unit: &SplitDwarfLoad<Reader>) -> Option<Arc<Dwarf<Reader>>> {
        if self.packages.is_none() {
            self.packages = Some(self.read_packages());
        }
        let mut packages = self.packages.iter().flatten();
        let packaged = packages.find_map(|it| it.find_cu(unit.dwo_id, &unit.parent).ok()?);
        packaged.or_else(|| self.loose_unit(unit)).map(Arc::new)
    }

    /// Looks for the unit in a `.dwo` file.
    fn loose_unit(&mut self, unit: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let path = as_path(unit.path?.slice());
        let built_in = as_path(unit.comp_dir.map_or(&[], |it| it.slice()));
        let mut paths = Vec::new();
        if !self.locator.avoids_recorded_paths {
            paths.extend([built_in.join(path), self.folder.join(path)]);
            paths.extend(recorded_folder(self.object).map(|it| it.join(path)));
        }
        paths.extend(self.locator.paths_named(path));
        let what = format!("its split DWARF {}", text::path(path));
        self.first(what, paths, |image| {
            let mut dwarf = Dwarf::load(|id| match id {
                SectionId::DebugInfo => section(image, None),
                _ => section(image, id.dwo_name()),
            })?;
            dwarf.make_dwo(&unit.parent);
            // Each type unit may have a section of this name too.
            let is_info = |it: &object::Section<'_, '_>| it.name() == Ok(".debug_info.dwo");
            for info in image.elf.sections().filter(is_info) {
                let info = image.content(&info)?;
                let mut headers = gimli::DebugInfo::new(info, image.endian()).units();
                while let Some(header) = headers.next()? {
                    let start = header.offset().as_debug_info_offset().map_or(0, |it| it.0);
                    if dwarf.unit(header)?.dwo_id == Some(unit.dwo_id) {
                        // addr2line uses the first unit of the section.
                        dwarf.debug_info = gimli::DebugInfo::new(&info[start..], image.endian());
                        return Ok(dwarf);
                    }
                }
            }
            anyhow::bail!("it is from another build")
        })
    }
}
