// SPDX-License-Identifier: GPL-2.0

//! The namespaces and classes around a C++ function that has no mangled name.

use std::rc::Rc;

use foldhash::HashMap;
use gimli::{
    AttributeValue, DebugInfoOffset, Reader as _, UnitHeader, UnitOffset, constants as dw,
};

use super::{Reader, UnitRef};
use crate::symbolize::demangle;

/// An inlined call refers to a definition, and that to a declaration. More is a loop.
const MAX_REFERENCES: usize = 8;
const MAX_NESTING: usize = 64;

#[derive(Default)]
pub struct Scopes {
    /// By unit, the parent of each function, class and namespace.
    parents: HashMap<u64, HashMap<UnitOffset, UnitOffset>>,
    /// By file, for references from one unit to another.
    headers: HashMap<u64, Vec<UnitHeader<Reader>>>,
    units: HashMap<u64, Option<Rc<gimli::Unit<Reader>>>>,
    known: HashMap<(u64, UnitOffset), Option<String>>,
}

/// Where the unit lies in memory, which also tells those of different files apart.
fn identity(header: &UnitHeader<Reader>) -> Option<u64> {
    let start = UnitOffset(header.header_size());
    Some(header.range_from(start..).ok()?.offset_id().0)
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
        is_cxx(unit).filter(|&it| it)?;
        let key = (identity(&unit.header)?, function);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let scope = self
            .declared(unit, function, MAX_REFERENCES, MAX_NESTING)
            .map(|(scope, _)| scope);
        self.known.insert(key, scope.clone());
        scope
    }

    /// The scope and the own name of the declaration that `offset` leads to.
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
        let of_unit = self.parents.entry(identity(&unit.header)?);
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
        let file = identity(&dwarf.units().next().ok()??)?;
        let list = || std::iter::from_fn(|| all.next().ok()?).collect();
        let headers = self.headers.entry(file).or_insert_with(list);
        let after = headers.partition_point(|it| it.offset() <= offset.into());
        let header = *headers[..after].last()?;
        let load = || dwarf.unit(header).ok().map(Rc::new);
        self.units
            .entry(identity(&header)?)
            .or_insert_with(load)
            .clone()
    }
}
