// SPDX-License-Identifier: GPL-2.0

//! Merges a sample's interpreted and native frames by stack address, with no need for symbols.

use super::{Call, InterpretedRecord};

/// What a native frame's code is to an interpreter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NativeRole {
    #[default]
    Other,
    Generated,
    /// In an interpreter's file, but not known to be its evaluator.
    Interpreter,
    Evaluator,
}

#[derive(Clone, Copy)]
pub struct NativeFrame {
    /// The frame's part of the stack starts here, and ends at that of its caller.
    pub stack_pointer: u64,
    pub role: NativeRole,
    /// Callers may be missing between this frame and the next inner one.
    pub is_guess: bool,
}

pub enum MergedFrame<'a> {
    /// An index into the native frames.
    Native(usize),
    Interpreted(&'a Call),
    Gap,
}

#[derive(Default)]
pub struct Merged<'a> {
    /// Innermost first.
    pub frames: Vec<MergedFrame<'a>>,
    /// A native frame runs interpreted frames of which the sample has none.
    pub idle_evaluator: Option<usize>,
}

/// The records of one call of the evaluator, with the one that ends them.
type Run<'a> = &'a [InterpretedRecord];

#[derive(Clone, Default)]
struct Place<'a> {
    /// What the native frame runs.
    run: Option<Run<'a>>,
    /// What the missing frames just outside it run.
    beyond: Vec<Run<'a>>,
}

/// The frame whose part of the stack has `address`, or else the outermost one if it lies beyond.
fn frame_at(native: &[NativeFrame], address: u64) -> Option<usize> {
    let starts_below = |frame: &NativeFrame| frame.stack_pointer <= address;
    let mut pairs = native.windows(2);
    let inner = pairs.position(|pair| starts_below(&pair[0]) && !starts_below(&pair[1]));
    inner.or(starts_below(native.last()?).then(|| native.len() - 1))
}

/// For a run without its entry. `native` has the frames outside the runs that came before it.
fn place_broken_run<'a>(
    native: &[NativeFrame],
    is_cut: bool,
    run: Run<'a>,
    places: &mut [Place<'a>],
) {
    use NativeRole::{Evaluator, Interpreter};
    let roles = || {
        native
            .iter()
            .map(|it| it.role)
            .zip(places.len() - native.len()..)
    };
    let mut rest = roles().skip_while(|(role, _)| !matches!(role, Interpreter | Evaluator));
    let first = rest.clone().next();
    // Any frame of the interpreter may be a cold part of the evaluator. So if other code comes
    // before the next known evaluator, the calls could be on either side of it.
    match (first, rest.find(|&(role, _)| role != Interpreter)) {
        (_, Some((Evaluator, index))) => _ = places[index].run.get_or_insert(run),
        (Some((_, index)), _) => _ = places[index].run.get_or_insert(&run[run.len() - 1..]),
        (None, _) if is_cut => places[places.len() - 1].beyond.push(run),
        (None, _) => {}
    }
}

/// Leaves out each run that no frame can have made, such as a forged or a stale one.
fn place_runs<'a>(native: &[NativeFrame], is_cut: bool, records: Run<'a>) -> Vec<Place<'a>> {
    let mut places = vec![Place::default(); native.len()];
    let mut next = 0;
    for run in records.split_inclusive(|it| !matches!(it, InterpretedRecord::Call(_))) {
        let Some(&InterpretedRecord::Entry(address)) = run.last() else {
            if !matches!(run, [InterpretedRecord::End]) {
                place_broken_run(&native[next..], is_cut, run, &mut places);
            }
            continue;
        };
        let Some(index) = frame_at(native, address) else {
            continue;
        };
        let is_last = index == native.len() - 1;
        let lacks_callers = native.get(index + 1).map_or(is_cut, |it| it.is_guess);
        let is_owner = match native[index].role {
            NativeRole::Evaluator => !is_last,
            NativeRole::Interpreter => !is_last && !lacks_callers,
            NativeRole::Other | NativeRole::Generated => false,
        };
        if is_owner && places[index].run.is_none() {
            places[index].run = Some(run);
        } else if lacks_callers {
            places[index].beyond.push(run);
        }
        next = index + 1;
    }
    places
}

impl<'a> Merged<'a> {
    fn push_gap(&mut self) {
        if !matches!(self.frames.last(), Some(MergedFrame::Gap)) {
            self.frames.push(MergedFrame::Gap);
        }
    }

    fn push_run(&mut self, run: Run<'a>) {
        for record in run {
            match record {
                InterpretedRecord::Call(Some(call)) if call.function.is_hidden => {}
                InterpretedRecord::Call(Some(call)) => {
                    self.frames.push(MergedFrame::Interpreted(call));
                }
                InterpretedRecord::Entry(_) => {}
                // A list that is whole ends in an entry.
                InterpretedRecord::Call(None)
                | InterpretedRecord::Lost
                | InterpretedRecord::End => self.push_gap(),
            }
        }
    }
}

/// Both stacks have the innermost frame first. `is_cut` says that the native one does not reach the
/// start of its thread. There must be a native frame.
pub fn merge<'a>(native: &[NativeFrame], is_cut: bool, records: Run<'a>) -> Merged<'a> {
    let mut merged = Merged::default();
    let mut follows_evaluator = false;
    let places = place_runs(native, is_cut, records);
    let is_complete = matches!(records.last(), Some(InterpretedRecord::End))
        && places.iter().any(|it| it.run.is_some());
    for (index, (frame, place)) in native.iter().zip(&places).enumerate() {
        if frame.is_guess {
            merged.push_gap();
        }
        // In its prologue and its epilogue, the evaluator has no interpreted frame.
        let may_be_idle = index == 0 && is_complete;
        let is_evaluator = frame.role == NativeRole::Evaluator;
        if let Some(run) = place.run {
            merged.push_run(run);
        } else if is_evaluator && !may_be_idle {
            merged.push_gap();
            merged.idle_evaluator.get_or_insert(index);
        }
        // Generated code that calls the evaluator is there only to name the same function for
        // perf, as with Python's `-X perf`.
        if !(follows_evaluator && frame.role == NativeRole::Generated && !frame.is_guess) {
            merged.frames.push(MergedFrame::Native(index));
        }
        follows_evaluator = place.run.is_some() || is_evaluator && may_be_idle;
        for run in &place.beyond {
            merged.push_gap();
            merged.push_run(run);
        }
    }
    if is_cut {
        merged.push_gap();
    }
    merged
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use bidprof_format::ObjectKind;

    use super::*;
    use crate::interpreter::Function;

    /// Native frame N starts at 10 × (N + 1). It is the `E`valuator, in the `I`nterpreter,
    /// `G`enerated or in `C`, and `?` marks a guess. A final `~` cuts the stack. A number among
    /// the records is an entry. In the result, `~` is a gap.
    fn merged(native: &str, records: &str) -> String {
        let names = Vec::from_iter(native.trim_end_matches(" ~").split(' '));
        let frames = names.iter().zip(1..).map(|(name, number)| NativeFrame {
            stack_pointer: 10 * number,
            role: match name.trim_start_matches('?') {
                "E" => NativeRole::Evaluator,
                "I" => NativeRole::Interpreter,
                "G" => NativeRole::Generated,
                _ => NativeRole::Other,
            },
            is_guess: name.starts_with('?'),
        });
        let records = records.split_whitespace().map(|word| match word {
            "end" => InterpretedRecord::End,
            "lost" => InterpretedRecord::Lost,
            "unread" => InterpretedRecord::Call(None),
            _ => word.parse().map(InterpretedRecord::Entry).unwrap_or({
                let function = Rc::new(Function {
                    id: 0,
                    language: ObjectKind::Python,
                    name: word.into(),
                    file: Vec::new(),
                    is_hidden: word == "shim",
                });
                InterpretedRecord::Call(Some(Call { function, line: 0 }))
            }),
        });
        let (frames, records) = (Vec::from_iter(frames), Vec::from_iter(records));
        let result = merge(&frames, native.ends_with('~'), &records).frames;
        let words = result.iter().map(|frame| match frame {
            MergedFrame::Native(index) => names[*index].trim_start_matches('?'),
            MergedFrame::Interpreted(call) => std::str::from_utf8(&call.function.name).unwrap(),
            MergedFrame::Gap => "~",
        });
        Vec::from_iter(words).join(" ")
    }

    #[test]
    fn calls_go_to_the_frame_that_holds_their_entry() {
        let records = "f shim g 25 h 45 end";
        assert_eq!(merged("C E C E C", records), "C f g E C h E C");
        // A cold part of the evaluator has no symbol.
        assert_eq!(merged("C I C E C", records), "C f g I C h E C");
        // Each interpreter of a process has a list of its own.
        assert_eq!(merged("E C E C", "outer 35 f 15 end"), "f E C outer E C");
    }

    #[test]
    fn what_is_missing_leaves_a_gap() {
        assert_eq!(merged("E C", "f unread unread g 15 end"), "f ~ g E C");
        assert_eq!(merged("E C", "end"), "~ E C");
        assert_eq!(merged("E C", "f end"), "f ~ E C");
        assert_eq!(merged("C I E C", "f lost"), "C I f ~ E C");
        assert_eq!(merged("I C", "f lost"), "~ I C");
        assert_eq!(merged("I C E C", "f lost"), "~ I C ~ E C");
        assert_eq!(merged("E C E C", "f 15 g lost end"), "f E C g ~ E C");
        assert_eq!(merged("E C E C", "f lost"), "f ~ E C ~ E C");
        assert_eq!(merged("E C", ""), "~ E C");
        assert_eq!(merged("C E C", "end"), "C ~ E C");
        assert_eq!(merged("E C E C", "f 35 end"), "E C f E C");
    }

    #[test]
    fn calls_outlast_the_native_frames_that_run_them() {
        assert_eq!(merged("C ~", "f 50 g 70 end"), "C ~ f ~ g ~");
        assert_eq!(merged("C ?E C", "f 15 g 25 end"), "C ~ f ~ g E C");
        assert_eq!(merged("C ~", "f lost"), "C ~ f ~");
    }

    #[test]
    fn an_entry_that_no_evaluator_holds_names_nothing() {
        assert_eq!(merged("C E C", "f 5 g 15 h 99 end"), "C ~ E C");
        assert_eq!(merged("E C", "f 15 f 15 f 15 lost"), "f E C");
    }

    #[test]
    fn only_a_trampoline_to_the_evaluator_is_left_out() {
        assert_eq!(merged("E G I G E G C", "f 15 g 55 end"), "f E I G g E C");
        assert_eq!(merged("E G C", ""), "~ E G C");
    }
}
