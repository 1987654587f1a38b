// SPDX-License-Identifier: GPL-2.0

//! Folds an interpreter's native frames into the interpreted functions that it runs.

use bidprof_format::{ObjectKind, Recording};

/// Shortens each stack that has an interpreted frame. Other stacks show what the interpreter does
/// by itself, as when it starts, and keep all frames.
pub fn fold_interpreters(recording: &mut Recording) {
    if !recording.objects.iter().any(|it| it.kind.is_interpreted()) {
        return;
    }
    let object_of =
        |frame: u32| &recording.objects[recording.frames[frame as usize].object as usize];
    for stack in &mut recording.stacks {
        let frames = &mut recording.stack_frames[stack.frames.clone()];
        if !frames.iter().any(|&it| object_of(it).kind.is_interpreted()) {
            continue;
        }
        let mut kept = 0;
        for index in 0..frames.len() {
            let (frame, object) = (frames[index], object_of(frames[index]));
            let repeats_gap = object.kind == ObjectKind::Gap && frames[..kept].ends_with(&[frame]);
            // All stacks of a program start in the same function, such as `_start`.
            let is_folded = object.is_interpreter && index + 1 < frames.len();
            if !is_folded && !repeats_gap {
                frames[kept] = frame;
                kept += 1;
            }
        }
        stack.frames.end = stack.frames.start + kept;
    }
}
