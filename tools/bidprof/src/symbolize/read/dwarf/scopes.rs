// SPDX-License-Identifier: GPL-2.0

//! The namespaces and classes around a C++ function that has no mangled name.

use std::rc::Rc;

use foldhash::HashMap;
use gimli::{
    AttributeValue, DebugInfoOffset, Reader as _, UnitHeader, UnitOffset, constants as dw,
};

use super::{Reader, UnitRef};
use crate::symbolize::demangle;

/// An inlined call refers to a definition, and that to a declaration. A long chain is a loop.
const MAX_REFERENCES: usize = 8;
const MAX_NESTING: usize = 64;

/// The address of a unit in memory, which also tells the units of different files apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct UnitKey(u64);

#[derive(Default)]
pub struct Scopes {
    /// For each unit, the parent of each function, class and namespace.
    parents: HashMap<UnitKey, HashMap<UnitOffset, UnitOffset>>,
    /// The units of each file, under the key of its first unit. Used for references between units.
    headers: HashMap<UnitKey, Vec<UnitHeader<Reader>>>,
    units: HashMap<UnitKey, Option<Rc<gimli::Unit<Reader>>>>,
    /// The results of `of`.
    known: HashMap<(UnitKey, UnitOffset), Option<String>>,
}

fn key_of(header: &UnitHeader<Reader>) -> Option<UnitKey> {
    let start = UnitOffset(header.header_size());
    Some(UnitKey(header.range_from(start..).ok()?.offset_id().0))
}

fn is_scope(tag: gimli::DwTag) -> bool {
    matches!(
        tag,
        dw::DW_TAG_namespace
            | dw::DW_TAG_class_type
            | dw::DW_TAG_structure_type
            | dw::DW_TAG_union_type
            | dw::DW_TAG_subprogram
    )
}

fn is_cxx(unit: UnitRef<'_>) -> Option<bool> {
    let root = unit.entry(UnitOffset(unit.header.header_size())).ok()?;
    let AttributeValue::Language(language) = root.attr_value(dw::DW_AT_language).ok()?? else {
        return None;
    };
    Some(language.static_string()?.contains("C_plus_plus"))
}

fn parents(unit: UnitRef<'_>) -> HashMap<UnitOffset, UnitOffset> {
    let (mut parents, mut open) = (HashMap::default(), Vec::new());
    let (mut entries, mut depth) = (unit.entries(), 0);
    while let Ok(Some((step, entry))) = entries.next_dfs() {
        depth += step;
        open.truncate(open.partition_point(|&(outer, _)| outer < depth));
        if is_scope(entry.tag()) {
            parents.extend(open.last().map(|&(_, parent)| (entry.offset(), parent)));
            open.push((depth, entry.offset()));
        }
    }
    parents
}

impl Scopes {
    /// Such as `(anonymous namespace)::Parser::`.
    pub fn of(&mut self, unit: UnitRef<'_>, function: UnitOffset) -> Option<String> {
        if !is_cxx(unit)? {
            return None;
        }
        let key = (key_of(&unit.header)?, function);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let declared = self.declared(unit, function, MAX_REFERENCES, MAX_NESTING);
        let scope = declared.map(|(scope, _)| scope);
        self.known.insert(key, scope.clone());
        scope
    }

    /// The scope and the unqualified name of the declaration that `offset` leads to. `references`
    /// and `nesting` limit how many more steps of each kind are taken.
    fn declared(
        &mut self,
        unit: UnitRef<'_>,
        offset: UnitOffset,
        references: usize,
        nesting: usize,
    ) -> Option<(String, String)> {
        let entry = unit.entry(offset).ok()?;
        let attribute = |name| entry.attr_value(name).ok().flatten();
        let origin = attribute(dw::DW_AT_abstract_origin).or(attribute(dw::DW_AT_specification));
        if let Some(origin) = origin {
            let left = references.checked_sub(1)?;
            let (dwarf, at) = match origin {
                AttributeValue::UnitRef(at) => return self.declared(unit, at, left, nesting),
                AttributeValue::DebugInfoRef(at) => (unit.dwarf, at),
                AttributeValue::DebugInfoRefSup(at) => (unit.dwarf.sup()?, at),
                _ => return None,
            };
            let other = self.unit_at(dwarf, at)?;
            let at = at.to_unit_offset(&other.header)?;
            return self.declared(other.unit_ref(dwarf), at, left, nesting);
        }

        let name = attribute(dw::DW_AT_name).and_then(|it| unit.attr_string(it).ok());
        let name = match (name, entry.tag()) {
            (Some(name), _) => demangle::plain(name.slice()),
            (None, dw::DW_TAG_namespace) => "(anonymous namespace)".to_owned(),
            (None, _) => "{unnamed type}".to_owned(),
        };
        let of_unit = self.parents.entry(key_of(&unit.header)?);
        let Some(&parent) = of_unit.or_insert_with(|| parents(unit)).get(&offset) else {
            return Some((String::new(), name));
        };
        let (outer, parent) =
            self.declared(unit, parent, MAX_REFERENCES, nesting.checked_sub(1)?)?;
        Some((format!("{outer}{parent}::"), name))
    }

    fn unit_at(
        &mut self,
        dwarf: &gimli::Dwarf<Reader>,
        offset: DebugInfoOffset,
    ) -> Option<Rc<gimli::Unit<Reader>>> {
        let mut all = dwarf.units();
        let file = key_of(&dwarf.units().next().ok()??)?;
        let list = || std::iter::from_fn(|| all.next().ok()?).collect();
        let headers = self.headers.entry(file).or_insert_with(list);
        let after = headers.partition_point(|it| it.offset() <= offset.into());
        let header = *headers[..after].last()?;
        let load = || dwarf.unit(header).ok().map(Rc::new);
        let unit = self.units.entry(key_of(&header)?).or_insert_with(load);
        unit.clone()
    }
}
