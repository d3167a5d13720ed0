//! A compiled pattern: the instructions of a nondeterministic automaton.

use std::rc::Rc;

use regex_syntax::hir::ClassUnicode;

pub struct Pattern {
    pub(super) instructions: Vec<Instruction>,
    /// The number of groups that a backreference names.
    pub(super) captures: usize,
}

/// Targets are relative, so that a repetition can copy a run of instructions as it is.
#[derive(Clone)]
pub(super) enum Instruction {
    /// The copies that a repetition makes share their class.
    Consume(Rc<ClassUnicode>),
    /// Goes on both with the next instruction and with the target.
    Fork(isize),
    Jump(isize),
    TextStart,
    /// Tests the characters before and after the position.
    Boundary(fn(Option<char>, Option<char>) -> bool),
    /// The body follows this instruction, and ends with its own `Accept`.
    LookAround {
        direction: Direction,
        negated: bool,
        body_length: usize,
    },
    OpenCapture(usize),
    CloseCapture(usize),
    Backreference(usize),
    Accept,
}

/// The body of a look-behind is compiled in reverse, and reads the text backward.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Forward,
    Backward,
}
