//! Tells from the text before a marker whether the marker is only being quoted.

const FENCE_LEN_MIN: u8 = 3;
/// Markdown takes a line with this much indentation for code.
const CODE_INDENT: u8 = 4;

#[derive(Clone, Copy)]
pub struct TextPosition {
    /// The last byte that is not a space.
    last: u8,
    /// How many spaces follow it.
    spaces: u8,
    /// How many backticks or tildes the text ends in.
    run: u8,
    /// The length of the fence that opened the present block of code, or 0.
    fence: u8,
}

impl TextPosition {
    pub const START: Self = Self {
        last: b'\n',
        spaces: 0,
        run: 0,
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
            self.run = self.run.saturating_add(1);
        } else {
            (self.fence, self.run) = (self.open_fence(), 0);
        }
        match character {
            ' ' => self.spaces = self.spaces.saturating_add(1),
            '\t' => self.spaces = self.spaces.saturating_add(CODE_INDENT),
            _ if character.is_ascii() => (self.last, self.spaces) = (character as u8, 0),
            _ => (self.last, self.spaces) = (u8::MAX, 0),
        }
    }

    pub fn starts_line(self) -> bool {
        self.last == b'\n'
    }

    /// A marker that a model means follows its text directly, or follows a whole sentence.
    fn is_in_sentence(self) -> bool {
        self.spaces > 0 && (self.last.is_ascii_alphanumeric() || b",>-*=".contains(&self.last))
    }

    /// An end marker is also named after a colon, or after a word in another script.
    pub fn may_name_marker(self) -> bool {
        self.is_in_sentence() || (self.spaces > 0 && (self.last == b':' || !self.last.is_ascii()))
    }

    pub fn is_quoting(self) -> bool {
        let opens_quote = self.spaces == 0 && b"\"'(".contains(&self.last);
        let is_code = self.open_fence() > 0
            || (1..FENCE_LEN_MIN).contains(&self.run)
            || (self.starts_line() && self.spaces >= CODE_INDENT);
        self.is_in_sentence() || opens_quote || is_code
    }

    fn open_fence(self) -> u8 {
        match (self.fence, self.run) {
            (0, run @ FENCE_LEN_MIN..) => run,
            (fence, run) if run >= fence => 0,
            (fence, _) => fence,
        }
    }
}
