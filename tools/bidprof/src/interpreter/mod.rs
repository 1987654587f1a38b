// SPDX-License-Identifier: GPL-2.0

//! The frames of interpreted languages. This file is all that the recorder knows of them.
//!
//! 1. [`Interpreter::recognize`] tells whether a mapped file is an interpreter.
//! 2. [`Registry`] tells the BPF programs which processes run one, and where it is loaded.
//! 3. They add the thread's interpreted frames to each sample, and [`Decoder`] parses those.
//! 4. [`merge`] puts them in their places among the native frames.
//!
//! A language has a folder here and one in `bpf/`, and takes part in the first three steps.

mod exports;
mod merge;
mod python;

use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use bidprof_format::ObjectKind;

use crate::skeleton::types::{interpreted_record, record_kind};
use crate::skeleton::{OpenRecorderMaps, RecorderMaps};
pub use merge::{MergedFrame, NativeFrame, NativeRole, merge};

/// A function, or the top level of a module.
pub struct Function {
    /// No other function in this run has it.
    pub id: u64,
    pub language: ObjectKind,
    pub name: Vec<u8>,
    pub file: Vec<u8>,
    /// The language's own tracebacks leave it out.
    pub is_hidden: bool,
}

#[derive(Clone)]
pub struct Call {
    pub function: Rc<Function>,
    /// 0 if the instruction belongs to no line.
    pub line: u32,
}

/// A sample has a list of these, innermost first. The *evaluator* is the native function that runs
/// bytecode. One call of it can run many interpreted calls.
#[derive(Clone)]
pub enum InterpretedRecord {
    /// `None` if its code could not be read.
    Call(Option<Call>),
    /// The calls before this are run by the native frame that contains this stack address.
    Entry(u64),
    /// The rest of a list of frames could not be read, or is past the limit.
    Lost,
    /// The walk is complete.
    End,
}

/// A file whose interpreted frames can be read.
pub struct Interpreter {
    pub language: &'static str,
    /// The evaluator's offsets in the file. A compiler may have put cold parts elsewhere.
    pub evaluator: Range<u64>,
    build: python::Build,
}

/// An interpreter at its address in one process.
#[derive(Clone, Copy)]
pub struct LoadedInterpreter(python::Process);

impl Interpreter {
    /// The error says why the file's interpreted frames cannot be read.
    pub fn recognize(file: &File) -> Option<Result<Self, String>> {
        python::recognize(file)
    }

    /// `None` unless these addresses, which start at this offset of the file, hold the evaluator.
    pub fn loaded_at(&self, addresses: &Range<u64>, offset: u64) -> Option<LoadedInterpreter> {
        let distance = self.evaluator.start.checked_sub(offset)?;
        let evaluator = addresses.start.checked_add(distance)?;
        (evaluator < addresses.end).then(|| LoadedInterpreter(self.build.process(evaluator)))
    }
}

/// Call it before the recorder is loaded.
pub fn set_enabled(maps: &mut OpenRecorderMaps<'_>, is_enabled: bool) -> Result<()> {
    python::set_enabled(maps, is_enabled)
}

/// The processes whose interpreted frames the BPF programs take.
pub struct Registry(python::Processes);

impl Registry {
    /// `None` if the recorder takes no interpreted frames.
    pub fn open(maps: &RecorderMaps<'_>) -> Result<Option<Self>> {
        let open = || python::Processes::open(maps).map(Self);
        python::is_loaded(maps).then(open).transpose()
    }

    pub fn add(&self, pid: u32, interpreter: LoadedInterpreter) {
        self.0.add(pid, interpreter.0);
    }

    pub fn remove(&self, pid: u32) {
        self.0.remove(pid);
    }
}

/// The default is for a recorder that takes no interpreted frames.
#[derive(Default)]
pub struct Decoder(Option<python::Codes>);

impl Decoder {
    pub fn open(maps: &RecorderMaps<'_>) -> Result<Self> {
        let open = || python::Codes::open(maps);
        Ok(Self(python::is_loaded(maps).then(open).transpose()?))
    }

    /// Reads what the BPF programs have sent ahead of their samples, to make room for more.
    pub fn receive(&mut self) {
        self.0.iter_mut().for_each(python::Codes::receive);
    }

    pub fn decode(&mut self, bytes: &[u8]) -> Vec<InterpretedRecord> {
        let mut records = Vec::with_capacity(bytes.len() / size_of::<interpreted_record>());
        for bytes in bytes.chunks_exact(size_of::<interpreted_record>()) {
            let record: interpreted_record = bytemuck::pod_read_unaligned(bytes);
            records.push(match record_kind(record.kind) {
                record_kind::RECORD_CALL => {
                    let (codes, offset) = (self.0.as_mut(), record.bytecode_offset);
                    InterpretedRecord::Call(codes.and_then(|it| it.call(record.value, offset)))
                }
                record_kind::RECORD_ENTRY => InterpretedRecord::Entry(record.value),
                record_kind::RECORD_END => InterpretedRecord::End,
                _ => InterpretedRecord::Lost,
            });
        }
        records
    }
}
