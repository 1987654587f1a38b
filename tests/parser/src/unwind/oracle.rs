// SPDX-License-Identifier: GPL-2.0

//! What a step in the made-up process must give, by gimli's rows and gimli's evaluator.

use super::world::{register, word_at};
use crate::unwinder::code::instruction::InstructionSet;
use gimli::{
    CfaRule, EhFrame, EndianSlice, EvaluationResult, LittleEndian, Location, Register,
    RegisterRule, UnwindContextStorage, UnwindExpression, UnwindTableRow, Value,
};

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Row = UnwindTableRow<usize, Unlimited>;

pub(super) struct Unlimited;

impl UnwindContextStorage<usize> for Unlimited {
    type Rules = [(Register, RegisterRule<usize>); 96];
    type Stack = Vec<Row>;
}

/// A row at one address. Its methods return `None` for what has no value.
pub(super) struct Oracle<'a> {
    pub(super) section: &'a EhFrame<Bytes<'a>>,
    pub(super) row: &'a Row,
    pub(super) address: u64,
}

impl Oracle<'_> {
    pub(super) fn cfa<A: InstructionSet>(&self) -> Option<u64> {
        match *self.row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Some(self.now::<A>(register)?.wrapping_add_signed(offset))
            }
            CfaRule::Expression(expression) => self.evaluate::<A>(expression, None),
        }
    }

    /// gimli calls a register with no rule undefined. This gives it its present value.
    pub(super) fn in_caller<A: InstructionSet>(&self, number: Register, cfa: u64) -> Option<u64> {
        match self.row.register(number) {
            RegisterRule::Undefined | RegisterRule::SameValue if number.0 == A::SP.into() => {
                Some(cfa)
            }
            RegisterRule::Undefined | RegisterRule::SameValue => self.now::<A>(number),
            RegisterRule::Offset(offset) => Some(word_at(cfa.wrapping_add_signed(offset))),
            RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(offset)),
            RegisterRule::Register(other) => self.now::<A>(other),
            RegisterRule::Expression(code) => self.evaluate::<A>(code, Some(cfa)).map(word_at),
            RegisterRule::ValExpression(code) => self.evaluate::<A>(code, Some(cfa)),
            _ => None,
        }
    }

    fn now<A: InstructionSet>(&self, Register(number): Register) -> Option<u64> {
        let is_general = number < super::world::register_count::<A>().into();
        is_general.then(|| register::<A>(number as u8))
    }

    fn evaluate<A: InstructionSet>(
        &self,
        code: UnwindExpression<usize>,
        cfa: Option<u64>,
    ) -> Option<u64> {
        let mut evaluation = code.get(self.section).ok()?.evaluation(gimli::Encoding {
            address_size: 8,
            format: gimli::Format::Dwarf32,
            version: 4,
        });
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(word_at(address)))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = match register {
                        gimli::X86_64::RA if !A::HAS_LINK_REGISTER => self.address,
                        _ => self.now::<A>(register)?,
                    };
                    evaluation.resume_with_register(Value::Generic(value))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
