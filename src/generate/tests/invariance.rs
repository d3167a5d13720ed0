//! The same prompt and output cost the same, however they were escaped, chunked or ended.

use proptest::prelude::*;

use super::engine::{Conduct, Mishap, PROMPT_TOKENS, Story, in_ascii};
use super::world::{Behaviour, CONTINUES, World, request};
use crate::canonical::{Abilities, Message, Part, Request, Role, Tokens};
use crate::json::Text;
use crate::testing::seeded;

/// Every token has four bytes, so that a learned rate can be right to the token.
const TOKENS: [&str; 5] = [" abc", "éé", " 中", "🦀", "\"\n\\x"];
const STOP: &str = "STOP";
const PROMPT: &str = "Écris 中文 🦀";

#[derive(Clone, Copy, Debug)]
enum End {
    ByItself,
    Stop,
    Cap,
    ClientLeaves,
    Interruption,
    Failover,
}

const ENDS: [End; 6] = [
    End::ByItself,
    End::Stop,
    End::Cap,
    End::ClientLeaves,
    End::Interruption,
    End::Failover,
];

fn asking(escapes: bool) -> Request {
    let mut message = Message::text(Role::User, PROMPT);
    if escapes {
        message.content[0] = Part::Text(Text::trusted(in_ascii(PROMPT).into()));
    }
    Request {
        messages: vec![message],
        ..request(true)
    }
}

/// The charge for a reply that ends with the last of these tokens, and whether it is an estimate.
fn charge(output: &[String], end: End, conduct: Conduct) -> (Tokens, bool) {
    let story = |content: Vec<String>| Story {
        content,
        ..Story::default()
    };
    let mut world = match end {
        End::Interruption => World::new(&[Abilities::empty()]),
        _ => World::new(&[CONTINUES]),
    };
    // The route's rates come from replies that it has finished.
    for _ in 0..3 {
        world.play(
            asking(false),
            &story(output.to_vec()),
            std::slice::from_ref(&conduct),
        );
    }

    let chunks = output.len() / conduct.tokens_per_chunk;
    let (mut request, mut first) = (asking(conduct.escapes), conduct.clone());
    let mut told = [output, &vec![TOKENS[0].to_owned(); 24]].concat();
    match end {
        End::ByItself => told.truncate(output.len()),
        End::Stop => request.stop = vec![STOP.into()],
        End::Cap => request.max_tokens = Some(output.len() as u32),
        End::ClientLeaves => {
            let last_chunk_at = first.first_token_ms + first.gap_ms * (chunks as u64 - 1);
            world.client = Behaviour {
                leaves_at: Some(last_chunk_at + 1),
                ..Behaviour::default()
            };
        }
        End::Interruption => first.mishap = Some((chunks, Mishap::Reset)),
        End::Failover => {
            told.truncate(output.len());
            first.mishap = Some((chunks / 2, Mishap::Reset));
        }
    }
    let report = world.play(request, &story(told), &[first, conduct]);
    (report.charges[0].usage.tokens, report.charges[0].estimated)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_charge_does_not_depend_on_escaping_chunking_or_the_ending(
        dozens in prop::collection::vec(prop::array::uniform12(prop::sample::select(&TOKENS[..])), 2..5),
        tokens_per_chunk in prop::sample::select(&[1usize, 2, 3, 4, 12][..]),
        end in prop::sample::select(&ENDS[..]),
        escapes: bool,
        counts: bool,
    ) {
        let mut output: Vec<String> = dozens.concat().into_iter().map(String::from).collect();
        *output.last_mut().unwrap() = STOP.into();
        let conduct = Conduct { counts, tokens_per_chunk, escapes, ..Conduct::healthy() };
        let (tokens, is_estimated) = charge(&output, end, conduct);
        let expected = Tokens {
            prompt: PROMPT_TOKENS as u32,
            completion: output.len() as u32,
            ..Tokens::default()
        };
        prop_assert_eq!(tokens, expected);
        prop_assert_eq!(is_estimated, !counts && !matches!(end, End::ByItself | End::Cap));
    }
}
