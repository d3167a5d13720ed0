//! Sends each turn at its time, on a connection of its own, whatever became of the earlier ones.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use memchr::memmem;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::model::traffic::Turn;
use super::server::TOKEN;
use super::trial::{Trial, label};
use crate::support::{CHAT, MODEL};
use crate::wire::Wire;

/// In the model's seconds.
const REPLY_SECONDS_MAX: f64 = 600.0;

pub struct Client {
    pub trial: Arc<Trial>,
    pub address: SocketAddr,
    pub key: String,
}

impl Client {
    /// Sends a request that is no part of the traffic.
    pub async fn greet(self) -> io::Result<()> {
        self.ask(message("user", "Hello."), || ()).await
    }

    pub async fn converse(self, start: Instant) {
        let (client, mut replies) = (Arc::new(self), JoinSet::new());
        for (index, turn) in client.trial.turns.iter().enumerate() {
            let due = start + client.trial.real(turn.arrival);
            sleep_until(due).await;
            client.trial.note_lateness(due.elapsed());
            replies.spawn(client.clone().take_turn(index, start));
        }
        replies.join_all().await;
    }

    async fn take_turn(self: Arc<Self>, index: usize, start: Instant) {
        let trial = &self.trial;
        let now = || Some(trial.modelled(start.elapsed()));
        let messages = messages(&trial.turns[index]);
        let reply = self.ask(messages, || {
            trial.with_fate(index, |it| it.first_token = now())
        });
        if let Ok(Ok(())) = timeout(trial.real(REPLY_SECONDS_MAX), reply).await {
            trial.with_fate(index, |it| it.finished = now());
        }
    }

    async fn send(&self, messages: String) -> io::Result<Wire> {
        let Self { address, key, .. } = self;
        let body = format!(r#"{{"model":"{MODEL}","stream":true,"messages":[{messages}]}}"#);
        let request = format!(
            "POST {CHAT} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut wire = Wire::new(TcpStream::connect(address).await?)?;
        wire.write(request.as_bytes()).await?;
        Ok(wire)
    }

    async fn ask(&self, messages: String, on_first_token: impl FnOnce()) -> io::Result<()> {
        let mut wire = self.send(messages).await?;
        let head = wire.read_head().await?;
        let (mut reply, mut on_first_token) = (Vec::new(), Some(on_first_token));
        let has = |reply: &[u8], text: &str| memmem::find(reply, text.as_bytes()).is_some();
        let take = |piece: &[u8]| {
            reply.extend_from_slice(piece);
            if let Some(report) = on_first_token.take_if(|_| has(&reply, TOKEN)) {
                report();
            }
        };
        wire.read_body(&head, take).await?;
        match has(&reply, r#""finish_reason":"stop""#) {
            true => Ok(()),
            false => Err(io::Error::other("incomplete answer")),
        }
    }
}

/// Conversations differ from their first character on, and each turn extends the one before.
fn messages(turn: &Turn) -> String {
    let mut messages = vec![message("system", &turn.conversation.to_string())];
    for (place, &tokens) in turn.message_tokens.iter().enumerate() {
        let text = TOKEN.repeat(tokens as usize);
        messages.push(match place % 2 {
            0 => message("user", &(text + &label(turn.conversation, place))),
            _ => message("assistant", &text),
        });
    }
    messages.join(",")
}

fn message(role: &str, text: &str) -> String {
    format!(r#"{{"role":"{role}","content":"{text}"}}"#)
}
