// SPDX-License-Identifier: GPL-2.0

//! Turns the kernel stacks of samples into frames of one file.

use std::rc::Rc;

use foldhash::HashMap;

use super::pending::PendingSample;
use super::writer::{FileWriter, FrameHandle, ObjectKey};
use crate::capture::kernel_symbols::KernelSymbol;
use crate::objects::kernel::MAX_CACHED_SYMBOLS;

const ALREADY_BLOCKED: &[u8] = b"[blocked since before the recording]";

struct CachedFrame {
    handle: FrameHandle,
    /// Keeps another symbol from getting the same pointer.
    _symbol: Option<Rc<KernelSymbol>>,
}

#[derive(Default)]
pub struct KernelFrames {
    /// The key is a symbol, and whether its address is a return address.
    cache: HashMap<(Option<*const KernelSymbol>, bool), CachedFrame>,
}

/// Whether this is the code that takes the stack of a wait, or code that has no name.
fn is_tracing(symbol: Option<&KernelSymbol>) -> bool {
    let prefixes = ["bpf_", "__bpf_", "__traceiter_"];
    symbol.is_none_or(|symbol| prefixes.iter().any(|it| symbol.function.starts_with(it)))
}

impl KernelFrames {
    /// Pushes the sample's kernel frames onto the writer's stack.
    pub fn push(&mut self, pending: &PendingSample, writer: &mut FileWriter) {
        let symbols = pending.kernel_symbols.iter().enumerate();
        let is_wait = pending.wait.is_some();
        for (depth, symbol) in symbols.skip_while(|(_, it)| is_wait && is_tracing(it.as_deref())) {
            let entry = self
                .cache
                .entry((symbol.as_ref().map(Rc::as_ptr), depth > 0));
            let cached = entry.or_insert_with(|| CachedFrame {
                handle: add_frame(symbol.as_deref(), depth > 0, writer),
                _symbol: symbol.clone(),
            });
            writer.push_frame(cached.handle);
        }
        if self.cache.len() > MAX_CACHED_SYMBOLS {
            self.cache.clear();
        }
        if let Some(function) = &pending.blocked_in {
            if !function.is_empty() {
                writer.push_label(ObjectKey::Kernel, function);
            }
            writer.push_label(ObjectKey::Kernel, ALREADY_BLOCKED);
        }
        if let Some(label) = pending.wait_label {
            writer.push_label(ObjectKey::Kernel, label.as_bytes());
        }
    }
}

fn add_frame(
    symbol: Option<&KernelSymbol>,
    is_return: bool,
    writer: &mut FileWriter,
) -> FrameHandle {
    let module = symbol.and_then(|it| it.module.clone());
    let object = writer.fileless_object(module.map_or(ObjectKey::Kernel, ObjectKey::Module));
    let mut frame = object.frame_at(symbol.map_or(0, |it| it.offset + u64::from(is_return)));
    frame.return_address = is_return;
    frame.symbol = symbol.map(|it| writer.string(it.function.as_bytes()));
    writer.frame(frame)
}
