// SPDX-License-Identifier: GPL-2.0

//! Collects the code objects that `bpf/python/code.h` sends, for the samples that refer to them.

use std::cell::RefCell;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use foldhash::HashMap;
use libbpf_rs::{MapCore, RingBuffer, RingBufferBuilder};
use memmap2::{MmapOptions, MmapRaw};

use super::code::{PythonCode, decode_string};
use crate::interpreter::Call;
use crate::skeleton::RecorderMaps;
use crate::skeleton::types::code_part;

/// With this much in the current generation, a new one begins.
const GENERATION_BYTES: usize = 8 << 20;
/// What each part is charged besides its bytes.
const ENTRY_BYTES: usize = 128;
/// Ends a read of the ring even if the BPF programs keep it from becoming empty.
const MAX_PARTS_AT_ONCE: usize = 1 << 15;

#[derive(Default)]
struct PartialCode {
    parts: u16,
    /// The name and the file in UTF-8, and the line table.
    texts: [Vec<u8>; 3],
}

/// There are two generations, so that memory is bounded. When the BPF programs are told to send
/// everything again, the samples that are still in the rings find their code in the former one.
#[derive(Default)]
struct CodeTable {
    partial: HashMap<u64, PartialCode>,
    current: HashMap<u64, PythonCode>,
    former: HashMap<u64, PythonCode>,
    bytes: usize,
}

impl CodeTable {
    /// Two CPUs may be sending the same code object. Only the part that is due counts.
    fn add_part(&mut self, part: &code_part, bytes: &[u8]) {
        let id = part.code_id;
        if self.current.contains_key(&id) {
            return;
        }
        let partial = self.partial.entry(id).or_default();
        self.bytes += ENTRY_BYTES + bytes.len();
        if partial.parts != part.index {
            return;
        }
        partial.parts += 1;
        let [name, file, table] = &mut partial.texts;
        match part.text {
            0 => name.extend(decode_string(bytes, part.kind)),
            1 => file.extend(decode_string(bytes, part.kind)),
            _ => table.extend(bytes),
        }
        if part.is_last != 0 {
            let [name, file, table] = self.partial.remove(&id).unwrap_or_default().texts;
            let code = PythonCode::new(id, name, file, part.first_line, &table);
            self.bytes += code.line_table_bytes();
            self.current.insert(id, code);
        }
    }

    fn call(&self, id: u64, bytecode_offset: i32) -> Option<Call> {
        let code = self.current.get(&id).or_else(|| self.former.get(&id));
        code.map(|it| it.call(bytecode_offset))
    }
}

pub struct Codes {
    ring: RingBuffer<'static>,
    table: Rc<RefCell<CodeTable>>,
    /// The BPF programs' direct-mapped set of the IDs that they have sent.
    known: MmapRaw,
}

impl Codes {
    pub fn open(maps: &RecorderMaps<'_>) -> Result<Self> {
        let table = Rc::<RefCell<CodeTable>>::default();
        let (mut builder, shared) = (RingBufferBuilder::new(), table.clone());
        builder.add(&maps.python_codes, move |entry| {
            let (header, bytes) = entry.split_at(offset_of!(code_part, bytes));
            let mut whole = [0; size_of::<code_part>()];
            whole[..header.len()].copy_from_slice(header);
            let part: code_part = bytemuck::pod_read_unaligned(&whole);
            shared.borrow_mut().add_part(&part, bytes);
            0
        })?;
        let length = maps.known_codes.max_entries() as usize * size_of::<u64>();
        let known = maps.known_codes.as_fd().as_raw_fd();
        Ok(Self {
            ring: builder.build()?,
            table,
            known: MmapOptions::new().len(length).map_raw(known)?,
        })
    }

    fn known(&self) -> &[AtomicU64] {
        let (start, length) = (self.known.as_ptr().cast(), self.known.len());
        // SAFETY: The mapping is aligned, and lasts as long as `self`. The BPF programs read and
        // write each word as a whole.
        unsafe { std::slice::from_raw_parts(start, length / size_of::<u64>()) }
    }

    pub fn receive(&mut self) {
        self.ring.consume_raw_n(MAX_PARTS_AT_ONCE);
        let mut table = self.table.borrow_mut();
        if table.bytes > GENERATION_BYTES {
            *table = CodeTable {
                former: std::mem::take(&mut table.current),
                ..CodeTable::default()
            };
            for slot in self.known() {
                slot.store(0, Ordering::Relaxed);
            }
        }
    }

    pub fn call(&mut self, id: u64, bytecode_offset: i32) -> Option<Call> {
        let find = |codes: &Self| codes.table.borrow().call(id, bytecode_offset);
        if let Some(call) = find(self) {
            return Some(call);
        }
        self.receive();
        let call = find(self);
        if call.is_none() {
            // Its first parts may have been forgotten, so have it sent again.
            let slot = &self.known()[id as usize % self.known().len()];
            let _ = slot.compare_exchange(id, 0, Ordering::Relaxed, Ordering::Relaxed);
        }
        call
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_object_needs_each_part_once() {
        let named = |indices: &[u16]| {
            let mut table = CodeTable::default();
            for &index in indices {
                let part = code_part {
                    code_id: 7,
                    index,
                    text: [0, 0, 1, 2][usize::from(index)],
                    kind: 1,
                    is_last: (index == 3).into(),
                    ..Default::default()
                };
                table.add_part(&part, &[b'a' + index as u8]);
            }
            let function = table.call(7, 0)?.function;
            Some([&function.name[..], &function.file].join(&b' '))
        };
        assert_eq!(named(&[0, 1, 0, 2, 1, 2, 3, 3]).unwrap(), b"ab c");
        assert_eq!(named(&[1, 2, 3]), None);
        assert_eq!(named(&[0, 2, 3]), None);
    }
}
