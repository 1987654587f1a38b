// SPDX-License-Identifier: GPL-2.0

//! Recognizes CPython by what its file exports, and finds the layout of its structs.

use std::fs::File;

use super::Process;
use crate::interpreter::Interpreter;
use crate::interpreter::exports::Exports;
use crate::skeleton::types::python_offsets as Offsets;

/// Each version has more initialized data than this, and few other files have.
const MIN_DATA_BYTES: u64 = 128 << 10;
const DEBUG_OFFSETS_COOKIE: u64 = u64::from_ne_bytes(*b"xdebugpy");
const NEED_VERSION: &str = "Python frames need CPython 3.11 to 3.14";
const FREE_THREADED: u64 = 16;
const TP_BASICSIZE: u64 = 32;
/// Structs can still change before a release candidate.
const RELEASE_CANDIDATE: u8 = 0xc;

pub struct Build {
    /// From the evaluator to `_PyRuntime.interpreters.head`.
    head_distance: u64,
    offsets: Offsets,
}

impl Build {
    pub fn process(&self, evaluator: u64) -> Process {
        Process {
            interpreters_head: evaluator.wrapping_add(self.head_distance),
            offsets: self.offsets,
        }
    }
}

/// The offset of `interpreters.head` in `_PyRuntime`, and the others.
type Layout = (u64, Offsets);

fn layout_of_3_11() -> Layout {
    let offsets = Offsets {
        next_interpreter: 0,
        threads_head: 16,
        next_thread: 8,
        interp: 16,
        native_thread_id: 160,
        cframe: 56,
        current_frame: 8,
        previous: 48,
        executable: 32,
        instr_ptr: 56,
        owner: 69,
        is_entry: 68,
        firstlineno: 72,
        filename: 112,
        qualname: 128,
        linetable: 136,
        code_adaptive: 184,
        ascii_data: 48,
        compact_data: 72,
        has_versions: 0,
        padding: [0; 2],
    };
    (40, offsets)
}

fn layout_of_3_12() -> Layout {
    let (head, former) = layout_of_3_11();
    let offsets = Offsets {
        threads_head: 72,
        native_thread_id: 144,
        current_frame: 0,
        previous: 8,
        executable: 0,
        owner: 70,
        is_entry: 0,
        firstlineno: 68,
        code_adaptive: 192,
        ascii_data: 40,
        compact_data: 56,
        has_versions: 1,
        ..former
    };
    (head, offsets)
}

/// Where four of the tables in `_Py_DebugOffsets` start.
struct DebugTables {
    thread_state: u64,
    interpreter_frame: u64,
    code_object: u64,
    unicode_object: u64,
}

const TABLES_OF_3_13: DebugTables = DebugTables {
    thread_state: 152,
    interpreter_frame: 224,
    code_object: 272,
    unicode_object: 536,
};

const TABLES_OF_3_14: DebugTables = DebugTables {
    thread_state: 176,
    interpreter_frame: 248,
    code_object: 312,
    unicode_object: 616,
};

/// From 3.13 on, `_PyRuntime` starts with `_Py_DebugOffsets`. `read` gives its word at an offset.
fn stated_layout(read: impl Fn(u64) -> Option<u64>, tables: DebugTables) -> Option<Layout> {
    let field = |table: u64, index: u64| u8::try_from(read(table + 8 * index)?).ok();
    let ascii_data = field(tables.unicode_object, 3)?;
    let offsets = Offsets {
        next_interpreter: read(64)?.try_into().ok()?,
        threads_head: read(72)?.try_into().ok()?,
        next_thread: field(tables.thread_state, 2)?,
        interp: field(tables.thread_state, 3)?,
        current_frame: field(tables.thread_state, 4)?,
        native_thread_id: field(tables.thread_state, 6)?,
        cframe: 0,
        previous: field(tables.interpreter_frame, 1)?,
        executable: field(tables.interpreter_frame, 2)?,
        instr_ptr: field(tables.interpreter_frame, 3)?,
        owner: field(tables.interpreter_frame, 5)?,
        is_entry: 0,
        filename: field(tables.code_object, 1)?,
        qualname: field(tables.code_object, 3)?,
        linetable: field(tables.code_object, 4)?,
        firstlineno: field(tables.code_object, 5)?,
        code_adaptive: field(tables.code_object, 9)?,
        ascii_data,
        compact_data: ascii_data.checked_add(16)?,
        has_versions: 1,
        padding: [0; 2],
    };
    (read(0)? == DEBUG_OFFSETS_COOKIE).then_some((read(40)?, offsets))
}

fn examine(exports: &Exports<'_>) -> Result<Interpreter, String> {
    let word_of =
        |name: &str, offset: u64| exports.word_at(exports.find(name)?.start.checked_add(offset)?);
    let version = word_of("Py_Version", 0).ok_or(format!("{NEED_VERSION}, and this is older"))?;
    let [.., major, minor, _, level] = version.to_be_bytes();
    let runtime_word = |offset| word_of("_PyRuntime", offset);
    let layout = match (major, minor) {
        _ if level >> 4 < RELEASE_CANDIDATE => {
            return Err(format!("{NEED_VERSION}, and this is an alpha or a beta"));
        }
        (3, 11) => Some(layout_of_3_11()),
        (3, 12) => Some(layout_of_3_12()),
        (3, 13 | 14) if runtime_word(FREE_THREADED) != Some(0) => {
            return Err("Python frames cannot be read in a free-threaded build".into());
        }
        (3, 13) => stated_layout(runtime_word, TABLES_OF_3_13),
        (3, 14) => stated_layout(runtime_word, TABLES_OF_3_14),
        _ => return Err(format!("{NEED_VERSION}, and this is {major}.{minor}")),
    };
    let interpreter = |(head, offsets): Layout| {
        let evaluator = exports.find("_PyEval_EvalFrameDefault")?;
        let head = exports.find("_PyRuntime")?.start.wrapping_add(head);
        let start = exports.file_offset(evaluator.start)?;
        // A code object ends in its bytecode, so this shows a build whose objects are larger.
        (word_of("PyCode_Type", TP_BASICSIZE)? == u64::from(offsets.code_adaptive)).then(|| {
            let head_distance = head.wrapping_sub(evaluator.start);
            Interpreter {
                language: "Python",
                evaluator: start..start.saturating_add(evaluator.end - evaluator.start),
                build: Build {
                    head_distance,
                    offsets,
                },
            }
        })
    };
    let unusual = "Python frames need the usual structs, which --with-trace-refs changes, for one";
    layout.and_then(interpreter).ok_or(unusual.into())
}

pub fn recognize(file: &File) -> Option<Result<Interpreter, String>> {
    Exports::inspect(file, MIN_DATA_BYTES, |exports| {
        exports.find("PyEval_EvalCode")?;
        Some(if exports.is_64_bit {
            examine(exports)
        } else {
            Err("Python frames cannot be read in a 32-bit build".into())
        })
    })
}
