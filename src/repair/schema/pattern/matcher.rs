//! Runs a pattern by following all of its paths at once, a character at a time.

use std::collections::HashSet;
use std::mem;
use std::ops::Range;

use super::program::{Direction, Instruction, Pattern};
use crate::repair::schema::limits::{LimitReached, WorkBudget};

/// Only backreferences can make more paths at one position than there are instructions.
const CAPTURING_PATHS_MAX: usize = 20_000;
const STEPS_PER_CAPTURE: usize = 16;
const STEPS_PER_RUN: usize = 8;

/// Keeps its table from one search to the next, so that a short search of a long pattern is cheap.
#[derive(Default)]
pub struct Matcher {
    /// The round in which each instruction last ran. A round is one position of one run.
    last_rounds: Vec<u64>,
    rounds: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Path {
    instruction: usize,
    /// A path that has matched a backreference waits until this position.
    resumes_at: usize,
    captures: Vec<Range<usize>>,
}

struct Run<'a> {
    matcher: &'a mut Matcher,
    instructions: &'a [Instruction],
    text: &'a str,
    budget: &'a mut WorkBudget,
}

impl Matcher {
    /// Whether the pattern matches anywhere in `text`.
    pub fn search(
        &mut self,
        pattern: &Pattern,
        text: &str,
        budget: &mut WorkBudget,
    ) -> Result<bool, LimitReached> {
        let instructions = &pattern.instructions[..];
        if self.last_rounds.len() < instructions.len() {
            budget.spend(instructions.len())?;
            self.last_rounds.resize(instructions.len(), 0);
        }
        let start = Path {
            instruction: 0,
            resumes_at: 0,
            captures: vec![0..0; pattern.captures],
        };
        let is_anchored = matches!(instructions[0], Instruction::TextStart);
        let mut run = Run {
            matcher: self,
            instructions,
            text,
            budget,
        };
        run.accepts(&start, 0, Direction::Forward, is_anchored)
    }
}

impl Run<'_> {
    /// Follows `start` from the position `at`, and from every later one unless it is anchored.
    fn accepts(
        &mut self,
        start: &Path,
        mut at: usize,
        direction: Direction,
        is_anchored: bool,
    ) -> Result<bool, LimitReached> {
        self.budget.spend(STEPS_PER_RUN)?;
        let (mut paths, mut next_paths) = (vec![start.clone()], Vec::new());
        loop {
            if self.advance(&mut paths, &mut next_paths, at, direction)? {
                return Ok(true);
            }
            mem::swap(&mut paths, &mut next_paths);
            if !is_anchored {
                paths.push(start.clone());
            }
            match (self.around(at), direction) {
                _ if paths.is_empty() => return Ok(false),
                ((_, Some(after)), Direction::Forward) => at += after.len_utf8(),
                ((Some(before), _), Direction::Backward) => at -= before.len_utf8(),
                _ => return Ok(false),
            }
        }
    }

    /// Runs each path until it ends or consumes a character. Tells whether one was accepted.
    fn advance(
        &mut self,
        paths: &mut Vec<Path>,
        next_paths: &mut Vec<Path>,
        at: usize,
        direction: Direction,
    ) -> Result<bool, LimitReached> {
        self.budget.spend(1)?;
        self.matcher.rounds += 1;
        let round = self.matcher.rounds;
        let (before, after) = self.around(at);
        let next = if direction == Direction::Forward {
            after
        } else {
            before
        };
        let mut capturing_paths = HashSet::new();
        while let Some(mut path) = paths.pop() {
            self.budget
                .spend(1 + path.captures.len() * STEPS_PER_CAPTURE)?;
            let is_new = match path.captures.is_empty() {
                true => {
                    mem::replace(&mut self.matcher.last_rounds[path.instruction], round) != round
                }
                false if capturing_paths.len() == CAPTURING_PATHS_MAX => return Err(LimitReached),
                false => capturing_paths.insert(path.clone()),
            };
            if !is_new {
                continue;
            }
            if path.resumes_at > at {
                next_paths.push(path);
                continue;
            }
            let here = path.instruction;
            (path.instruction, path.resumes_at) = (here + 1, 0);
            let goes_on = match &self.instructions[here] {
                Instruction::Accept => return Ok(true),
                Instruction::Consume(class) => {
                    let ranges = class.ranges();
                    let contains = |character| {
                        let first = ranges.partition_point(|range| range.end() < character);
                        ranges
                            .get(first)
                            .is_some_and(|range| range.start() <= character)
                    };
                    if next.is_some_and(contains) {
                        next_paths.push(path);
                    }
                    continue;
                }
                Instruction::Fork(offset) => {
                    let instruction = here.wrapping_add_signed(*offset);
                    paths.push(Path {
                        instruction,
                        ..path.clone()
                    });
                    true
                }
                Instruction::Jump(offset) => {
                    path.instruction = here.wrapping_add_signed(*offset);
                    true
                }
                Instruction::TextStart => before.is_none(),
                Instruction::Boundary(holds) => holds(before, after),
                Instruction::LookAround {
                    direction,
                    negated,
                    body_length,
                } => {
                    let found = self.accepts(&path, at, *direction, true)?;
                    path.instruction += body_length;
                    found != *negated
                }
                Instruction::OpenCapture(capture) => {
                    path.captures[*capture] = at..at;
                    true
                }
                Instruction::CloseCapture(capture) => {
                    path.captures[*capture].end = at;
                    true
                }
                Instruction::Backreference(capture) => {
                    let captured = &self.text[path.captures[*capture].clone()];
                    self.budget.spend_on_text(captured.len())?;
                    path.resumes_at = at + captured.len();
                    self.text[at..].starts_with(captured)
                }
            };
            if goes_on {
                paths.push(path);
            }
        }
        Ok(false)
    }

    fn around(&self, at: usize) -> (Option<char>, Option<char>) {
        let (before, after) = self.text.split_at(at);
        (before.chars().next_back(), after.chars().next())
    }
}
