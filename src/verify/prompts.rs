//! Makes up prompts. They ask for invention, so that the model is often torn between two tokens.

const VERBS: &str = "Write Compose Invent Suggest Draft Create";
const FORMS: &str =
    "poem slogan riddle headline song proverb limerick joke motto verse title rhyme";
const PREPOSITIONS: &str = "about on for";
const ADJECTIVES: &str = "old quiet broken golden tiny stubborn frozen distant clever rusty hungry \
    lost wild gentle hollow bright lazy proud silent crooked brave dusty secret heavy restless pale \
    lucky bitter wooden humble stormy ancient nervous sleepy painted wet royal lonely noisy sweet \
    patient muddy strange empty tired blue polite wandering";
/// Each takes an `s` in the plural.
const NOUNS: &str = "otter lamp river clerk garden violin harbor baker engine forest ladder pilot \
    castle onion mirror desert tailor bridge comet kettle window farmer island candle robot whale \
    market letter tower doctor cloud wagon spider teacher lemon tunnel sailor clock meadow drum \
    rabbit planet kitchen dancer anchor pencil village tiger blanket train miner apple shadow \
    piano camel street wizard basket mountain coin nurse feather boat dragon carpet student storm \
    bottle owl station hammer queen flower map horse cave painter button ocean bell snake hotel \
    rocket shoe giant road pirate spoon lake lawyer kite beetle temple door hunter star";
/// About how many tokens one sentence of a long prompt has.
const SENTENCE_TOKENS: u32 = 12;

pub fn generate(random: &mut fastrand::Rng) -> String {
    let lists = [VERBS, FORMS, PREPOSITIONS, ADJECTIVES, NOUNS, NOUNS];
    let [verb, form, preposition, adjective, first, second] = lists.map(|list| pick(random, list));
    format!("{verb} a {form} {preposition} {adjective} {first}s and {second}s.")
}

/// A prompt whose answer is long.
pub fn generate_story(random: &mut fastrand::Rng) -> String {
    let [adjective, first, second] = [ADJECTIVES, NOUNS, NOUNS].map(|list| pick(random, list));
    format!("Write a long story about {adjective} {first}s and {second}s.")
}

/// A prompt that follows a story of about this many tokens.
pub fn generate_long(random: &mut fastrand::Rng, tokens: u32) -> String {
    let sentences = (0..tokens / SENTENCE_TOKENS).map(|_| {
        let lists = [ADJECTIVES, NOUNS, ADJECTIVES, NOUNS, NOUNS];
        let [first, finder, second, found, place] = lists.map(|list| pick(random, list));
        format!("The {first} {finder} found the {second} {found} near the {place}.")
    });
    let story = Vec::from_iter(sentences).join(" ");
    format!("{story}\n\n{}", generate(random))
}

fn pick(random: &mut fastrand::Rng, list: &'static str) -> &'static str {
    let words: Vec<_> = list.split(' ').collect();
    words[random.usize(..words.len())]
}
