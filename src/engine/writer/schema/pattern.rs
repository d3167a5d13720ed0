//! The regular expressions that grammar engines take.

/// What spelling out its classes may add to a pattern, beyond doubling it.
const ADDED_BYTES_MAX: usize = 16;

/// xgrammar and llguidance have no look-around, word boundaries or back references, and xgrammar
/// has no Unicode classes.
pub fn suits_xgrammar(pattern: &str) -> bool {
    let mut escapes = pattern.split(r"\\").flat_map(|it| it.split('\\').skip(1));
    let is_unknown =
        |it: &str| it.starts_with(|c| matches!(c, 'p' | 'P' | 'b' | 'B' | 'k' | '1'..='9'));
    !escapes.any(is_unknown) && !["(?=", "(?!", "(?<"].iter().any(|it| pattern.contains(it))
}

/// The same pattern in the few forms that llama.cpp has, if it can be written in them.
///
/// llama.cpp answers 400 or 500 to the others, and Ollama's copy of it crashes. Anchors are not
/// added, since they would forbid strings that the client allows.
pub fn for_llama_cpp(pattern: &str, repeats_max: u32) -> Option<String> {
    let mut rest = pattern.strip_prefix('^')?.strip_suffix('$')?;
    let (mut out, mut in_class) = (String::from("^"), false);
    let next = |rest: &mut &str| {
        let character = rest.chars().next()?;
        *rest = &rest[character.len_utf8()..];
        Some(character)
    };
    while let Some(character) = next(&mut rest) {
        match (character, in_class) {
            ('\\', _) => {
                push_escape(&mut out, next(&mut rest)?, in_class)?;
                continue;
            }
            ('"', false) | ('^' | '$', false) => return None,
            ('[', false) | (']', true) => in_class = !in_class,
            ('(', false) if rest.starts_with('?') => rest = rest.strip_prefix("?:")?,
            // Whether a repetition is lazy changes nothing about what a whole string matches.
            ('*' | '+' | '?' | '}', false) => rest = rest.strip_prefix('?').unwrap_or(rest),
            ('{', false) => {
                let counts = rest.split_once('}')?.0.split(',');
                let fits = |it: &str| it.parse().is_ok_and(|count: u32| count <= repeats_max);
                counts.filter(|it| !it.is_empty()).all(fits).then_some(())?;
            }
            _ => {}
        }
        out.push(character);
    }
    out.push('$');
    (out.len() <= 2 * pattern.len() + ADDED_BYTES_MAX).then_some(out)
}

fn push_escape(out: &mut String, escaped: char, in_class: bool) -> Option<()> {
    let class = match escaped {
        'd' => "0-9",
        'w' => "0-9A-Za-z_",
        // The grammar describes JSON text, in which other whitespace would need an escape.
        's' => " ",
        '"' | '\\' => return None,
        _ if !escaped.is_ascii_punctuation() => return None,
        _ => &format!(r"\x{:02X}", u32::from(escaped)),
    };
    match in_class {
        true => out.push_str(class),
        false => out.extend(["[", class, "]"]),
    }
    Some(())
}
