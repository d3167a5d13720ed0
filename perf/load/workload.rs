//! The workloads, and the figure that each one yields.

use clap::ValueEnum;

use crate::engine::Answer;
use crate::prompt::{Api, Conversation};
use crate::rig::CONTEXT_LENGTH;
use crate::vectors::Batch;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Workload {
    /// 256 connections, 16 tokens arriving at once, streamed
    Short,
    /// `short`, not streamed
    Whole,
    /// 400 streams, a token every 20 ms
    Paced,
    /// 32 connections, 100 KB of messages
    Agent,
    /// `short` on one connection
    Single,
    /// `single` with a token every 2 ms, so that every gateway idles between requests
    SinglePaced,
    /// 4,000 open streams
    Open,
    /// `short` through the Responses API
    Responses,
    /// `short` through the Messages API
    Messages,
    /// `agent` with a context small enough to force the token count
    Counted,
    /// `short` with ten times the tokens
    Long,
    /// `short` over 200 routes
    Routes,
    /// 4 connections, 1 MB of messages
    #[value(name = "1mb")]
    OneMegabyte,
    /// 4 connections, 10 MB of messages
    #[value(name = "10mb")]
    TenMegabytes,
    /// 20 paced streams while 10 MB prompts arrive
    Pause,
    /// `pause` with each of those prompts counted
    PauseCounted,
    /// `pause` with ten times the messages in each of those prompts
    PauseMany,
    /// 256 connections, one short text embedded in 1,024 dimensions, as base64
    Embed,
    /// `embed`, as floats
    EmbedFloat,
    /// 8 connections, 256 texts of 400 bytes, as base64
    EmbedBatch,
    /// `embed-batch`, as floats
    EmbedBatchFloat,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    CpuPerRequest,
    CpuPerToken,
    FirstToken,
    MemoryPerStream,
    /// The most by which a token was late, while another connection sends the history.
    LongestPause,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub figure: Figure,
    pub api: Api,
    pub connections: usize,
    pub history: Conversation,
    pub answer: Answer,
    pub routes: usize,
    pub context_length: u32,
}

impl Workload {
    pub fn shape(self) -> Shape {
        match self {
            Self::Short => Shape {
                figure: Figure::CpuPerRequest,
                api: Api::Chat,
                connections: 256,
                history: Conversation::NONE,
                answer: Answer::at_once(16),
                routes: 1,
                context_length: CONTEXT_LENGTH,
            },
            Self::Whole => Shape {
                api: Api::ChatNotStreamed,
                ..Self::Short.shape()
            },
            Self::Paced => Shape {
                figure: Figure::CpuPerToken,
                connections: 400,
                answer: Answer::paced(200, 20),
                ..Self::Short.shape()
            },
            Self::Agent => Shape {
                connections: 32,
                history: Conversation::of(100_000),
                ..Self::Short.shape()
            },
            Self::Single => Shape {
                figure: Figure::FirstToken,
                connections: 1,
                ..Self::Short.shape()
            },
            Self::SinglePaced => Shape {
                answer: Answer::paced(4, 2),
                ..Self::Single.shape()
            },
            Self::Open => Shape {
                figure: Figure::MemoryPerStream,
                connections: 4000,
                answer: Answer::paced(16, 1000),
                ..Self::Short.shape()
            },
            Self::Responses => Shape {
                api: Api::Responses,
                ..Self::Short.shape()
            },
            Self::Messages => Shape {
                api: Api::Messages,
                ..Self::Short.shape()
            },
            Self::Counted => Shape {
                context_length: 65_536,
                ..Self::Agent.shape()
            },
            Self::Long => Shape {
                answer: Answer::at_once(160),
                ..Self::Short.shape()
            },
            Self::Routes => Shape {
                routes: 200,
                ..Self::Short.shape()
            },
            Self::OneMegabyte => Shape {
                history: Conversation::of(1_000_000),
                ..Self::TenMegabytes.shape()
            },
            Self::TenMegabytes => Shape {
                connections: 4,
                history: Conversation::of(10_000_000),
                context_length: 16_000_000,
                ..Self::Short.shape()
            },
            Self::Pause => Shape {
                figure: Figure::LongestPause,
                connections: 20,
                answer: Answer::paced(100, 5),
                ..Self::TenMegabytes.shape()
            },
            Self::PauseCounted => Shape {
                context_length: 8_000_000,
                ..Self::Pause.shape()
            },
            Self::PauseMany => Shape {
                history: Conversation {
                    turn_bytes: 250,
                    ..Self::Pause.shape().history
                },
                ..Self::Pause.shape()
            },
            Self::Embed => Self::embedding(256, 1, true),
            Self::EmbedFloat => Self::embedding(256, 1, false),
            Self::EmbedBatch => Self::embedding(8, 256, true),
            Self::EmbedBatchFloat => Self::embedding(8, 256, false),
        }
    }

    fn embedding(connections: usize, texts: usize, is_base64: bool) -> Shape {
        Shape {
            api: Api::Embeddings(Batch { texts, is_base64 }),
            connections,
            answer: Answer::at_once(0),
            ..Self::Short.shape()
        }
    }
}

impl Figure {
    pub fn name(self) -> &'static str {
        match self {
            Self::CpuPerRequest => "CPU per request",
            Self::CpuPerToken => "CPU per token",
            Self::FirstToken => "median time to first token",
            Self::MemoryPerStream => "memory per stream",
            Self::LongestPause => "longest pause",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::CpuPerRequest | Self::CpuPerToken | Self::FirstToken => "µs",
            Self::MemoryPerStream => "KiB",
            Self::LongestPause => "ms",
        }
    }
}
