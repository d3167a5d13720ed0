//! Tells from the text before a marker whether the marker is only being quoted.

const FENCE_LEN_MIN: u8 = 3;
/// Markdown takes a line with this much indentation for code.
const CODE_INDENT: u8 = 4;
const QUOTE_OPENERS: &[u8] = b"\"'(";
const AFTER_WORD: [char; 7] = [' ', '.', ',', ';', '"', '\'', ')'];

#[derive(Clone, Copy)]
pub struct TextPosition {
    /// The last byte that is not a space.
    last: u8,
    /// How many spaces follow it.
    spaces: u8,
    /// The last byte of the last line that has ended and is not blank.
    line_end: u8,
    /// How many backticks or tildes the text ends in.
    run: u8,
    /// They begin as a word does, in the middle of a line.
    run_starts_word: bool,
    /// The length of the fence that opened the present block of code, or 0.
    fence: u8,
}

impl TextPosition {
    pub const START: Self = Self {
        last: b'\n',
        spaces: 0,
        line_end: b'\n',
        run: 0,
        run_starts_word: false,
        fence: 0,
    };

    /// Whether [`Self::pass_words`] may come next.
    #[inline]
    pub fn is_settled(self) -> bool {
        self.run == 0
    }

    /// Passes text that has no escape, backtick or tilde.
    #[inline]
    pub fn pass_words(&mut self, text: &[u8]) {
        match text.last() {
            Some(b' ') => text.iter().for_each(|&byte| self.pass(byte.into())),
            Some(&last) => (self.last, self.spaces) = (last, 0),
            None => {}
        }
    }

    pub fn pass(&mut self, character: char) {
        if matches!(character, '`' | '~') {
            if self.run == 0 {
                self.run_starts_word = self.opens_quote() || self.spaces > 0 && !self.starts_line();
            }
            self.run = self.run.saturating_add(1);
        } else if self.run > 0 {
            // A fence that stands as a word in a sentence is only being named.
            if !self.run_starts_word || !AFTER_WORD.contains(&character) {
                self.fence = self.open_fence();
            }
            self.run = 0;
        }
        match character {
            '\r' => {}
            '\n' if !self.starts_line() => {
                (self.line_end, self.last, self.spaces) = (self.last, b'\n', 0);
            }
            ' ' => self.spaces = self.spaces.saturating_add(1),
            '\t' => self.spaces = self.spaces.saturating_add(CODE_INDENT),
            _ if character.is_ascii() => (self.last, self.spaces) = (character as u8, 0),
            _ => (self.last, self.spaces) = (u8::MAX, 0),
        }
    }

    pub fn starts_line(self) -> bool {
        self.last == b'\n'
    }

    /// Whether a line starts here after a whole sentence. A colon or a heading may introduce an example.
    pub fn starts_line_after_sentence(self) -> bool {
        self.starts_line() && b".!?".contains(&self.line_end)
    }

    /// A marker that a model means follows its text directly, or follows a whole clause.
    pub fn is_in_sentence(self) -> bool {
        self.spaces > 0 && (self.last.is_ascii_alphanumeric() || b">-*=".contains(&self.last))
    }

    /// An end marker is also named after a colon, in a list, or after a word in another script.
    pub fn may_name_marker(self) -> bool {
        self.spaces > 0 && (b":,".contains(&self.last) || !self.last.is_ascii())
    }

    pub fn is_quoting(self) -> bool {
        let is_code = self.open_fence() > 0
            || (1..FENCE_LEN_MIN).contains(&self.run)
            || (self.starts_line() && self.spaces >= CODE_INDENT);
        self.is_in_sentence() || self.opens_quote() || is_code
    }

    fn opens_quote(self) -> bool {
        self.spaces == 0 && QUOTE_OPENERS.contains(&self.last)
    }

    fn open_fence(self) -> u8 {
        match (self.fence, self.run) {
            (0, run @ FENCE_LEN_MIN..) => run,
            (fence, run) if run >= fence => 0,
            (fence, _) => fence,
        }
    }
}
