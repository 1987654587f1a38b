// SPDX-License-Identifier: GPL-2.0

//! Writes BTF with only what CO-RE relocations need, as `bpftool gen min_core_btf` does.

use foldhash::{HashMap, HashSet};
use libbpf_sys as sys;

use super::kernel::{HEADER_WORDS, KernelBtf, kind_of};

const HEADER_BYTES: u32 = 24;
const LENGTH_BITS: u32 = 0xff_ffff;

struct Subset<'a> {
    kernel: &'a KernelBtf,
    wanted: HashSet<&'a [u8]>,
    /// From an ID in the kernel to that in the subset.
    ids: HashMap<u32, u32>,
    types: Vec<u32>,
    count: u32,
    strings: Vec<u8>,
}

impl Subset<'_> {
    fn add_name(&mut self, offset: u32) -> Option<u32> {
        let (name, start) = (self.kernel.name(offset)?, self.strings.len() as u32);
        if name.is_empty() {
            return Some(0);
        }
        self.strings.extend(name.iter().chain(&[0]));
        Some(start)
    }

    /// Keeps the members that are wanted, and those that have no name, since they can hold such.
    fn add_members(&mut self, members: &[u32]) -> Option<Vec<u32>> {
        let mut kept = Vec::new();
        for member in members.chunks_exact(3) {
            let name = self.kernel.name(member[0])?;
            if name.is_empty() || self.wanted.contains(name) {
                kept.extend([self.add_name(member[0])?, self.add(member[1])?, member[2]]);
            }
        }
        Some(kept)
    }

    /// Adds a type after those that it contains, and returns its new ID.
    fn add(&mut self, id: u32) -> Option<u32> {
        if let Some(&known) = self.ids.get(&id) {
            return Some(known);
        }
        let words = self.kernel.words(id)?;
        let (&[name, mut info, mut size_or_type], rest) =
            words.split_first_chunk::<HEADER_WORDS>()?;
        let mut rest = rest.to_vec();
        match kind_of(info) {
            // Any pointer matches any other, so each becomes a pointer to void.
            sys::BTF_KIND_PTR => size_or_type = 0,
            sys::BTF_KIND_ARRAY => (rest[0], rest[1]) = (self.add(rest[0])?, self.add(rest[1])?),
            sys::BTF_KIND_STRUCT | sys::BTF_KIND_UNION => {
                rest = self.add_members(&rest)?;
                info = (info & !LENGTH_BITS) | (rest.len() as u32 / 3);
            }
            sys::BTF_KIND_ENUM | sys::BTF_KIND_ENUM64 => {
                (rest, info) = (vec![], info & !LENGTH_BITS)
            }
            sys::BTF_KIND_INT | sys::BTF_KIND_FLOAT => {}
            // A typedef or a qualifier.
            _ => return self.add(size_or_type),
        }
        let name = self.add_name(name)?;
        self.types
            .extend([name, info, size_or_type].iter().chain(&rest));
        self.count += 1;
        self.ids.insert(id, self.count);
        Some(self.count)
    }
}

/// Keeps the structs and the members that have one of these names.
pub fn encode(kernel: &KernelBtf, names: &[Vec<u8>]) -> Option<Vec<u8>> {
    let mut subset = Subset {
        kernel,
        wanted: names.iter().map(Vec::as_slice).collect(),
        ids: HashMap::default(),
        types: Vec::new(),
        count: 0,
        strings: vec![0],
    };
    for &id in &kernel.structs {
        if subset.wanted.contains(kernel.name_of(id)?) {
            subset.add(id)?;
        }
    }
    let (types, strings) = (4 * subset.types.len() as u32, subset.strings.len() as u32);
    let mut bytes = (sys::BTF_MAGIC as u16).to_ne_bytes().to_vec();
    bytes.extend([sys::BTF_VERSION as u8, 0]);
    let words = [HEADER_BYTES, 0, types, types, strings]
        .into_iter()
        .chain(subset.types);
    bytes.extend(words.flat_map(u32::to_ne_bytes));
    bytes.extend(subset.strings);
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use libbpf_rs::btf::types::{Func, MemberAttr, Struct};
    use libbpf_rs::{Btf, HasSize};

    use super::*;

    const SOURCE: &str = "
        typedef const struct { char skipped[3]; long counter; } atomic;
        enum colour { RED, GREEN };
        struct other { int pid; } other;
        struct task {
            int skipped[5];
            struct task *parent;
            union { enum colour colour; float pid; };
            atomic live[2];
        } task;
        int kfunc(void) { return 0; }";

    #[test]
    fn libbpf_finds_the_wanted_members_at_their_offsets_and_no_others() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("types.c"), SOURCE).unwrap();
        let script =
            "clang -g -target bpf -c types.c && llvm-objcopy --dump-section .BTF=all types.o";
        let status = Command::new("sh")
            .args(["-c", script])
            .current_dir(&folder)
            .status();
        assert!(status.unwrap().success());
        let (all, subset) = (folder.path().join("all"), folder.path().join("subset"));
        let kernel =
            KernelBtf::parse(Box::new(fs::read(&all).unwrap()), &["kfunc", "kfun"]).unwrap();
        let names = ["task", "parent", "live", "counter", "colour"].map(Vec::from);
        fs::write(&subset, encode(&kernel, &names).unwrap()).unwrap();

        let (all, subset) = (
            Btf::from_path(all).unwrap(),
            Btf::from_path(subset).unwrap(),
        );
        let kfunc = all.type_by_name::<Func<'_>>("kfunc").unwrap().type_id();
        assert_eq!(
            (kernel.id_of("kfunc"), kernel.id_of("kfun")),
            (Some(kfunc.into()), None)
        );
        assert!(subset.type_by_name::<Struct<'_>>("other").is_none());
        let task = subset.type_by_name::<Struct<'_>>("task").unwrap();
        let members = task.iter().map(|it| match it.attr {
            MemberAttr::Normal { offset } => (it.name.and_then(|it| it.to_str()), offset / 8),
            MemberAttr::BitField { .. } => panic!("there is no bit field"),
        });
        assert_eq!(
            Vec::from_iter(members),
            [(Some("parent"), 24), (None, 32), (Some("live"), 40)]
        );
        assert_eq!(task.size(), 72);
    }
}
