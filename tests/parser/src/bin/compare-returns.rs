// SPDX-License-Identifier: GPL-2.0

//! `compare-returns [-v] [--unread] SAMPLES COMMAND...` runs an x86-64 program, stops it at random
//! instructions, and walks its stack.
//!
//! It then single-steps the program, and compares each return that it sees with the walk. With
//! `--unread` it compares a walk that reads no tables with one that does. `-v` shows each fault.

use parser_tests::unwind::live::{Files, Process, Stack, Values};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs, mem, ptr, thread, time::Duration};

/// For each sample.
const SINGLE_STEPS_MAX: u32 = 400;
/// In percent of the samples.
const FALSE_MAX: f64 = 1.0;
/// A larger change of sp is a move to another stack.
const FRAME_SIZE_MAX: u64 = 1 << 15;

const SP: usize = 7;
const PC: usize = 16;

/// A thread that is stopped, until this is dropped.
struct Thread {
    tid: i32,
    /// A signal that arrived meanwhile.
    signal: i32,
}

impl Thread {
    fn request(&self, request: u32, data: usize) -> Option<()> {
        // SAFETY: The only request that takes `data` for an address gets that of its structure.
        let result = unsafe { libc::ptrace(request, self.tid, ptr::null_mut::<u8>(), data) };
        (result == 0).then_some(())
    }

    /// Stops one of the threads that are running.
    fn stop_any(pid: u32) -> Option<Self> {
        let running = |entry: fs::DirEntry| {
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let tid = entry.file_name().to_str()?.parse().ok();
            tid.filter(|_| stat.contains(") R "))
        };
        let entries = fs::read_dir(format!("/proc/{pid}/task")).ok()?;
        let tids: Vec<i32> = entries.flatten().filter_map(running).collect();
        let tid = fastrand::choice(tids)?;
        let mut thread = Self { tid, signal: 0 };
        thread.request(libc::PTRACE_SEIZE, 0)?;
        thread.resume(libc::PTRACE_INTERRUPT)?;
        Some(thread)
    }

    /// Waits for the stop that the request leads to. Fails if another comes first.
    fn resume(&mut self, request: u32) -> Option<()> {
        self.request(request, 0)?;
        let mut status = 0;
        // SAFETY: `status` can be written.
        let tid = unsafe { libc::waitpid(self.tid, &mut status, libc::__WALL) };
        let signal = (tid > 0 && libc::WIFSTOPPED(status)).then(|| libc::WSTOPSIG(status))?;
        self.signal = if signal == libc::SIGTRAP { 0 } else { signal };
        (self.signal == 0).then_some(())
    }

    fn values(&self) -> Option<Values> {
        // SAFETY: The structure has only integers.
        let mut r: libc::user_regs_struct = unsafe { mem::zeroed() };
        self.request(libc::PTRACE_GETREGS, &raw mut r as usize)?;
        Some([
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15, r.rip,
        ])
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.request(libc::PTRACE_DETACH, self.signal as usize);
    }
}

#[derive(Default)]
struct Tally {
    is_verbose: bool,
    samples: u32,
    /// The samples that needed a step without an FDE.
    without_fde: u32,
    whole: u32,
    guessed: u32,
    /// The samples with a false step that is no guess.
    wrong: u32,
    /// The steps without an FDE that were seen to be right.
    confirmed: u32,
    /// The samples that have each true frame that a walk by frame pointers has.
    no_worse: u32,
}

impl Tally {
    /// Shows the step from a frame, with the code around it.
    fn show(&self, what: &str, process: &mut Process, stack: &Stack, index: usize) {
        let (Some(frame), true) = (stack.frames.get(index), self.is_verbose) else {
            return;
        };
        let mut hex = |range: std::ops::Range<u64>| -> String {
            let bytes = range.filter_map(|address| process.byte(address));
            bytes.fold(String::new(), |text, byte| text + &format!("{byte:02x}"))
        };
        let (before, after) = (hex(frame.pc - 96..frame.pc), hex(frame.pc..frame.pc + 160));
        let (place, rule) = (process.describe(frame.pc), &frame.rule);
        println!("# {what} {place} frame {index} {rule} | {before} {after}");
    }

    fn count(&mut self, process: &mut Process, stack: &Stack) {
        let guess = stack.frames.iter().position(|frame| frame.is_guess);
        self.samples += 1;
        self.without_fde += u32::from(stack.frames.iter().any(|frame| !frame.rule.is_empty()));
        self.guessed += u32::from(guess.is_some());
        self.whole += u32::from(guess.is_none() && stack.reaches_start);
        if let Some(index) = guess {
            self.show("guess", process, stack, index - 1);
        } else if !stack.reaches_start {
            self.show("cut", process, stack, stack.frames.len().saturating_sub(1));
        }
    }

    fn compare_with_tables(&mut self, process: &mut Process, values: &Values, files: &mut Files) {
        let (truth, stack) = (
            process.walk(values, Some(files)),
            process.walk(values, None),
        );
        if !truth.reaches_start || truth.frames.iter().any(|frame| frame.is_guess) {
            return;
        }
        self.count(process, &stack);
        let has = |stack: &Stack, pc| stack.frames.iter().any(|frame| frame.pc == pc);
        let mut records = process.walk_records(values).into_iter();
        match records.position(|pc| has(&truth, pc) && !has(&stack, pc)) {
            None => self.no_worse += 1,
            Some(_) => self.show("worse", process, &stack, stack.frames.len() - 1),
        }
        let mut rest = truth.frames.iter().skip(1).map(|frame| frame.pc);
        for (index, frame) in stack.frames.iter().skip(1).enumerate() {
            let is_right = if frame.is_guess {
                rest.any(|pc| pc == frame.pc)
            } else {
                rest.next() == Some(frame.pc)
            };
            if !is_right {
                self.wrong += 1;
                return self.show("false", process, &stack, index);
            }
            self.confirmed += 1;
        }
        if stack.reaches_start && rest.next().is_some() {
            self.wrong += 1;
            self.show("false end", process, &stack, stack.frames.len() - 1);
        }
    }

    fn compare_with_returns(
        &mut self,
        thread: &mut Thread,
        process: &mut Process,
        stack: &Stack,
    ) -> Option<()> {
        let mut now = thread.values()?;
        let first_sp = now[SP];
        // An interrupted system call would start again.
        if process.word(now[PC] - 2)? as u16 == 0x050f {
            return None;
        }
        // The return addresses of the calls that were made since the sample.
        let (mut calls, mut index) = (Vec::new(), 0);
        // HotSpot's interpreter calls by a push and a jump.
        let mut pushes = Vec::new();
        for _ in 0..SINGLE_STEPS_MAX {
            let caller = stack.frames.get(index + 1).filter(|it| !it.is_guess)?;
            let code = process.word(now[PC])?.to_le_bytes();
            let prefixes = code
                .iter()
                .take_while(|&&b| matches!(b, 0x3e | 0x40..0x50 | 0x66 | 0x67 | 0xf2 | 0xf3));
            let code = &code[prefixes.count()..];
            // A system call may block, and `pushf` and `popf` would keep the flag for single steps.
            if let [0x0f, 0x05, ..] | [0x9c | 0x9d, ..] = code {
                break;
            }
            let before = now;
            thread.resume(libc::PTRACE_SINGLESTEP)?;
            now = thread.values()?;
            let (is_return, is_call, is_jump) = match *code {
                [0xff, modrm, ..] => (false, modrm & 0x38 == 0x10, modrm & 0x38 == 0x20),
                [opcode, ..] => (matches!(opcode, 0xc2 | 0xc3), opcode == 0xe8, false),
                [] => break,
            };
            if now[SP] == before[SP] - 8 {
                pushes.push(now[SP]);
            }
            let follows = |call: &u64| now[PC].wrapping_sub(*call) <= 8;
            if now[SP].abs_diff(before[SP]) > FRAME_SIZE_MAX {
                break;
            } else if is_call {
                calls.push(before[PC]);
            } else if (is_return || is_jump) && calls.last().is_some_and(follows) {
                calls.pop();
            } else if !calls.is_empty() || now[SP] < first_sp {
                continue;
            } else if (is_return || is_jump) && now[PC] == caller.pc {
                self.confirmed += u32::from(caller.lacks_fde);
                index += 1;
            } else if is_return && !pushes.contains(&before[SP]) {
                if caller.lacks_fde {
                    self.wrong += 1;
                    self.show("false", process, stack, index);
                }
                break;
            }
        }
        Some(())
    }

    fn sample(&mut self, pid: u32, is_unread: bool, files: &mut Files) -> Option<()> {
        let mut thread = Thread::stop_any(pid)?;
        let (values, process) = (thread.values()?, &mut Process::open(thread.tid).ok()?);
        if is_unread {
            self.compare_with_tables(process, &values, files);
            return Some(());
        }
        let stack = process.walk(&values, Some(files));
        self.count(process, &stack);
        self.compare_with_returns(&mut thread, process, &stack)
    }
}

fn main() -> ExitCode {
    let mut arguments = env::args().skip(1).peekable();
    let mut tally = Tally {
        is_verbose: arguments.next_if_eq("-v").is_some(),
        ..Tally::default()
    };
    let is_unread = arguments.next_if_eq("--unread").is_some();
    let wanted = arguments.next().and_then(|count| count.parse().ok());
    let (Some(wanted @ 1..), Some(program)) = (wanted, arguments.next()) else {
        eprintln!("usage: compare-returns [-v] [--unread] SAMPLES COMMAND...");
        return ExitCode::FAILURE;
    };
    let mut command = Command::new(&program);
    let mut child = match command.args(arguments).stdout(Stdio::null()).spawn() {
        Ok(child) => child,
        Err(error) => {
            eprintln!("cannot run {program}: {error}");
            return ExitCode::FAILURE;
        }
    };
    let files = &mut Files::default();
    while tally.samples < wanted && matches!(child.try_wait(), Ok(None)) {
        thread::sleep(Duration::from_micros(fastrand::u64(500..4000)));
        tally.sample(child.id(), is_unread, files);
    }
    if let Ok(Some(status)) = child.try_wait() {
        println!("# {program} ended early, with {status}");
    }
    let _ = (child.kill(), child.wait());

    let share = |count| 100.0 * f64::from(count) / f64::from(tally.samples);
    let [whole, guessed, wrong] = [tally.whole, tally.guessed, tally.wrong].map(share);
    println!(
        "# {} samples, {} without an FDE: {whole:.2}% whole, {guessed:.2}% with a guess, {wrong:.2}% false; \
         {} steps confirmed",
        tally.samples, tally.without_fde, tally.confirmed
    );
    if is_unread {
        let no_worse = share(tally.no_worse);
        println!("# {no_worse:.2}% have all that frame pointers give");
    }
    if tally.samples > 0 && wrong < FALSE_MAX {
        println!("ok 1 under {FALSE_MAX}% are false");
        return ExitCode::SUCCESS;
    }
    println!("not ok 1 under {FALSE_MAX}% are false");
    ExitCode::FAILURE
}
