//! Turns an ECMAScript regular expression into instructions.

use std::collections::HashMap;
use std::rc::Rc;

use fancy_regex::{Assertion, Expr, LookAround};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

use super::program::{Direction, Instruction, Pattern};
use crate::repair::schema::limits::{SchemaError, WorkBudget};

/// The compiled size of all of a schema's patterns together.
pub const PATTERNS_BYTES_MAX: usize = 16 << 20;
const SOURCE_BYTES_MAX: usize = 64 << 10;
/// What a class takes beside its ranges.
const CLASS_BYTES: usize = 64;
const CAPTURES_MAX: usize = 9;
const PARSE_STEPS_PER_BYTE: usize = 12;
const STEPS_PER_UNICODE_TABLE: usize = 4_000;

type Code = Vec<Instruction>;

impl Pattern {
    /// Takes the compiled size out of `bytes_left`.
    pub fn compile(
        source: &str,
        bytes_left: &mut usize,
        budget: &mut WorkBudget,
    ) -> Result<Self, SchemaError> {
        if source.len() > SOURCE_BYTES_MAX {
            return Err(SchemaError::PatternsTooLarge);
        }
        budget.spend(translation_steps(source))?;
        let translated =
            jsonschema_regex::to_rust_regex(source).map_err(|()| SchemaError::BadPattern)?;
        budget.spend(translated.len() * PARSE_STEPS_PER_BYTE)?;
        let tree = Expr::parse_tree(&translated).map_err(|_| SchemaError::BadPattern)?;
        let referenced = Vec::from_iter(&tree.backrefs);
        if referenced.len() > CAPTURES_MAX {
            return Err(SchemaError::PatternsTooLarge);
        }
        let mut builder = Builder {
            bytes_left,
            budget,
            referenced,
            visible: Vec::new(),
            groups: 0,
            direction: Direction::Forward,
            classes: HashMap::new(),
        };
        let mut instructions = builder.build(&tree.expr)?;
        instructions.push(Instruction::Accept);
        let captures = builder.referenced.len();
        Ok(Self {
            instructions,
            captures,
        })
    }
}

/// An upper bound on the work of `to_rust_regex`, which cannot be stopped once it runs.
fn translation_steps(source: &str) -> usize {
    // It reads the pattern again for each of these escapes.
    let escapes = [r"\c", r"\0", r"\b", r"\k"].map(|escape| source.matches(escape).count());
    let parsing = PARSE_STEPS_PER_BYTE * (1 + escapes.iter().sum::<usize>());
    // Each empty group, such as `(?:)`, can double the work on the groups around it.
    let may_be_empty = |group: &&str| {
        let after_flags = group.trim_start_matches(|c: char| c.is_alphabetic() || c == '-');
        let body = after_flags.strip_prefix(':').unwrap_or_default();
        body.starts_with(|c: char| matches!(c, ')' | '#') || c.is_whitespace())
    };
    let doublings = source.split("(?").filter(may_be_empty).count();
    let groups = source.matches('(').count() / 4 + 1;
    let walking = groups.saturating_mul(2usize.saturating_pow(doublings as u32));
    source.len().saturating_mul(parsing.saturating_add(walking))
}

struct Builder<'a> {
    bytes_left: &'a mut usize,
    budget: &'a mut WorkBudget,
    /// The numbers of the groups that a backreference names. A capture is a position in this.
    referenced: Vec<usize>,
    /// The referenced groups that have closed, except those inside a look-around that has ended.
    visible: Vec<usize>,
    groups: usize,
    direction: Direction,
    classes: HashMap<(&'a str, bool), Rc<ClassUnicode>>,
}

impl<'a> Builder<'a> {
    fn build(&mut self, expr: &'a Expr) -> Result<Code, SchemaError> {
        let code = match expr {
            Expr::Empty => Vec::new(),
            Expr::Literal { val, casei } => self.literal(val, *casei)?,
            Expr::Delegate { inner, casei } => self.class(inner, *casei)?,
            Expr::Any { newline, .. } => {
                self.class(if *newline { "(?s:.)" } else { "." }, false)?
            }
            Expr::Assertion(assertion) => self.one(boundary(*assertion)?)?,
            Expr::Concat(parts) => {
                let parts = parts.iter().map(|part| self.build(part));
                let parts = parts.collect::<Result<_, _>>()?;
                self.in_sequence(parts)
            }
            Expr::Alt(branches) => self.alternation(branches)?,
            Expr::Group(body) => self.group(body)?,
            Expr::Repeat { child, lo, hi, .. } => self.repetition(child, *lo, *hi)?,
            Expr::LookAround(body, kind) => self.look_around(body, *kind)?,
            Expr::Backref {
                group,
                casei: false,
            } => {
                let capture = self
                    .capture(*group)
                    .filter(|_| self.visible.contains(group));
                self.one(Instruction::Backreference(
                    capture.ok_or(SchemaError::BadPattern)?,
                ))?
            }
            // The translation writes a backreference as "if the group has matched, its text".
            Expr::Conditional {
                condition,
                true_branch,
                false_branch,
            } => match (&**condition, &**true_branch, &**false_branch) {
                (
                    Expr::BackrefExistsCondition { group: tested, .. },
                    Expr::Backref { group, .. },
                    Expr::Empty,
                ) if tested == group => self.build(true_branch)?,
                _ => return Err(SchemaError::BadPattern),
            },
            _ => return Err(SchemaError::BadPattern),
        };
        // The caller moves these instructions once more.
        self.budget.spend(code.len())?;
        Ok(code)
    }

    /// Pays for the memory of `copies` copies of `code`.
    fn reserve(&mut self, code: &[Instruction], copies: usize) -> Result<(), SchemaError> {
        self.reserve_bytes(size_of_val(code).saturating_mul(copies))
    }

    fn share(&mut self, class: ClassUnicode) -> Result<Rc<ClassUnicode>, SchemaError> {
        self.reserve_bytes(CLASS_BYTES + size_of_val(class.ranges()))?;
        Ok(Rc::new(class))
    }

    fn reserve_bytes(&mut self, bytes: usize) -> Result<(), SchemaError> {
        let left = self.bytes_left.checked_sub(bytes);
        *self.bytes_left = left.ok_or(SchemaError::PatternsTooLarge)?;
        Ok(self.budget.spend_on_text(bytes)?)
    }

    fn one(&mut self, instruction: Instruction) -> Result<Code, SchemaError> {
        let code = vec![instruction];
        self.reserve(&code, 1)?;
        Ok(code)
    }

    fn in_sequence(&self, mut parts: Vec<Code>) -> Code {
        if self.direction == Direction::Backward {
            parts.reverse();
        }
        parts.into_iter().flatten().collect()
    }

    fn literal(&mut self, text: &str, ignore_case: bool) -> Result<Code, SchemaError> {
        let parts = text.chars().map(|character| {
            let mut class = ClassUnicode::new([ClassUnicodeRange::new(character, character)]);
            if ignore_case {
                class.case_fold_simple();
            }
            let class = self.share(class)?;
            self.one(Instruction::Consume(class))
        });
        let parts = parts.collect::<Result<_, _>>()?;
        Ok(self.in_sequence(parts))
    }

    fn class(&mut self, source: &'a str, ignore_case: bool) -> Result<Code, SchemaError> {
        if let Some(class) = self.classes.get(&(source, ignore_case)) {
            return self.one(Instruction::Consume(class.clone()));
        }
        let tables = [r"\p", r"\P", r"\w", r"\W"].map(|escape| source.matches(escape).count());
        self.budget
            .spend(tables.iter().sum::<usize>() * STEPS_PER_UNICODE_TABLE)?;
        // Each member of a class is sorted into those before it.
        self.budget
            .spend(source.len() * (PARSE_STEPS_PER_BYTE + source.len() / 16))?;
        let mut class = parse_class(source).ok_or(SchemaError::BadPattern)?;
        if ignore_case {
            // A negated class leaves out every case of the characters that it lists.
            let is_negated = source.starts_with("[^");
            if is_negated {
                class.negate();
            }
            self.budget
                .spend(class.iter().map(ClassUnicodeRange::len).sum())?;
            class.case_fold_simple();
            if is_negated {
                class.negate();
            }
        }
        let class = self.share(class)?;
        self.classes.insert((source, ignore_case), class.clone());
        self.one(Instruction::Consume(class))
    }

    fn alternation(&mut self, branches: &'a [Expr]) -> Result<Code, SchemaError> {
        let branches = branches.iter().map(|branch| self.build(branch));
        let mut branches = branches.collect::<Result<Vec<_>, _>>()?;
        let last = branches.pop().unwrap_or_default();
        let end = branches.iter().map(|it| it.len() + 2).sum::<usize>() + last.len();
        let mut code = Vec::new();
        for branch in branches {
            code.extend(self.one(Instruction::Fork(branch.len() as isize + 2))?);
            code.extend(branch);
            code.extend(self.one(Instruction::Jump((end - code.len()) as isize))?);
        }
        code.extend(last);
        Ok(code)
    }

    /// `max` is `usize::MAX` for a repetition without end.
    fn repetition(&mut self, body: &'a Expr, min: usize, max: usize) -> Result<Code, SchemaError> {
        let body = self.build(body)?;
        if body.is_empty() {
            return Ok(body);
        }
        let is_endless = max == usize::MAX;
        let optional = match is_endless {
            true => usize::from(min == 0),
            false => max.checked_sub(min).ok_or(SchemaError::BadPattern)?,
        };
        self.reserve(&body, (min + optional).saturating_sub(1))?;
        let mut code = Vec::new();
        for _ in 0..min {
            code.extend_from_slice(&body);
        }
        for left in (1..=optional).rev() {
            let past_the_end = left * (body.len() + 1) + usize::from(is_endless);
            code.extend(self.one(Instruction::Fork(past_the_end as isize))?);
            code.extend_from_slice(&body);
        }
        if is_endless {
            code.extend(self.one(Instruction::Fork(-(body.len() as isize)))?);
        }
        Ok(code)
    }

    fn capture(&self, group: usize) -> Option<usize> {
        let capture = self.referenced.iter().position(|&it| it == group);
        capture.filter(|_| self.direction == Direction::Forward)
    }

    fn group(&mut self, body: &'a Expr) -> Result<Code, SchemaError> {
        self.groups += 1;
        let group = self.groups;
        let body = self.build(body)?;
        let Some(capture) = self.capture(group) else {
            return Ok(body);
        };
        self.visible.push(group);
        let open = self.one(Instruction::OpenCapture(capture))?;
        let close = self.one(Instruction::CloseCapture(capture))?;
        Ok(self.in_sequence(vec![open, body, close]))
    }

    fn look_around(&mut self, body: &'a Expr, kind: LookAround) -> Result<Code, SchemaError> {
        let (direction, negated) = match kind {
            LookAround::LookAhead => (Direction::Forward, false),
            LookAround::LookAheadNeg => (Direction::Forward, true),
            LookAround::LookBehind => (Direction::Backward, false),
            LookAround::LookBehindNeg => (Direction::Backward, true),
        };
        let (outer_direction, outer_visible) = (self.direction, self.visible.len());
        self.direction = direction;
        let mut body = self.build(body)?;
        self.direction = outer_direction;
        self.visible.truncate(outer_visible);
        body.extend(self.one(Instruction::Accept)?);
        let body_length = body.len();
        let mut code = self.one(Instruction::LookAround {
            direction,
            negated,
            body_length,
        })?;
        code.extend(body);
        Ok(code)
    }
}

fn parse_class(source: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(source).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        HirKind::Class(Class::Bytes(class)) => class.to_unicode_class(),
        HirKind::Literal(literal) => {
            let only = str::from_utf8(&literal.0).ok()?.parse().ok()?;
            Some(ClassUnicode::new([ClassUnicodeRange::new(only, only)]))
        }
        _ => None,
    }
}

fn boundary(assertion: Assertion) -> Result<Instruction, SchemaError> {
    fn is_word(character: Option<char>) -> bool {
        character.is_some_and(regex_syntax::is_word_character)
    }
    Ok(Instruction::Boundary(match assertion {
        Assertion::StartText => return Ok(Instruction::TextStart),
        Assertion::EndText => |_, after| after.is_none(),
        Assertion::StartLine { .. } => |before, _| matches!(before, None | Some('\n')),
        Assertion::EndLine { .. } => |_, after| matches!(after, None | Some('\n')),
        Assertion::WordBoundary => |before, after| is_word(before) != is_word(after),
        Assertion::NotWordBoundary => |before, after| is_word(before) == is_word(after),
        Assertion::LeftWordBoundary => |before, after| !is_word(before) && is_word(after),
        Assertion::RightWordBoundary => |before, after| is_word(before) && !is_word(after),
        _ => return Err(SchemaError::BadPattern),
    }))
}
