//! The workloads, and the figure that each one yields.

use clap::ValueEnum;

use crate::answer::{Answer, JSON_TOKENS, Output};
use crate::chunks::Dialect;
use crate::engine::Setup;
use crate::prompt::{Api, Conversation};
use crate::rig::CONTEXT_LENGTH;
use crate::traffic::Link;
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
    /// 400 new connections, 200 tokens at 10 ms each, not streamed
    Unstreamed,
    /// `unstreamed` from SGLang, which cannot be asked to join tokens
    UnstreamedSglang,
    /// 32 connections, a coding agent's turn: 30 tools, 60 calls, 160 KB of which 1 KB is new
    Coding,
    /// `coding` with a context in which its length proves the fit
    CodingFits,
    /// `coding` through the Messages API
    CodingMessages,
    /// 32 connections, 40 KB with 12 tools, through the Responses API
    Codex,
    /// 32 connections, 30 strict tools and one call
    Strict,
    /// `strict` with tools that are not, and live arguments
    LiveCall,
    /// 256 connections, 40 tokens under a JSON Schema
    JsonSchema,
    /// 32 connections, 100 tokens with five alternatives each
    Logprobs,
    /// `short` with 80 tokens of reasoning and 80 of answer
    Reasoning,
    /// 32 connections, an image of 300 KB
    Image,
    /// `short` with a new connection for each request
    Connect,
    /// `short` with TLS on both sides
    Tls,
    /// `open` with TLS on both sides
    OpenTls,
    /// `short` with the ledger in PostgreSQL
    Postgres,
    /// `long` in SGLang's chunks
    Sglang,
    /// `long` in llama.cpp's chunks
    Llamacpp,
    /// `long` in Ollama's chunks
    Ollama,
    /// `agent` with a context so small that only a sample of its tokens shows the fit
    Sampled,
    /// `agent` with a context that it nearly fills, which forces the token count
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
    /// If it has TLS, so has the gateway.
    pub engine: Setup,
    pub reconnects: bool,
    pub uses_postgres: bool,
}

impl Shape {
    pub fn link(self) -> Link {
        Link {
            is_secure: self.engine.is_secure,
            reconnects: self.reconnects,
        }
    }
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
                engine: Setup::PLAIN_VLLM,
                reconnects: false,
                uses_postgres: false,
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
            Self::Unstreamed => Shape {
                connections: 400,
                answer: Answer::paced(200, 10),
                reconnects: true,
                ..Self::Whole.shape()
            },
            Self::UnstreamedSglang => Self::Unstreamed.written_by(Dialect::Sglang),
            Self::Coding => Shape {
                history: Conversation {
                    turn_bytes: 2100,
                    tools: 30,
                    is_agents: true,
                    ..Conversation::of(61 * 2100)
                },
                ..Self::Agent.shape()
            },
            Self::CodingFits => Shape {
                context_length: 1 << 20,
                ..Self::Coding.shape()
            },
            Self::CodingMessages => Shape {
                api: Api::Messages,
                ..Self::Coding.shape()
            },
            Self::Codex => Shape {
                api: Api::Responses,
                history: Conversation {
                    turn_bytes: 8000,
                    tools: 12,
                    is_agents: true,
                    ..Conversation::of(32_000)
                },
                ..Self::Agent.shape()
            },
            Self::Strict => Shape {
                history: Conversation {
                    tools: 30,
                    ..Conversation::NONE
                },
                answer: Answer::of(Output::Call, JSON_TOKENS),
                ..Self::Agent.shape()
            },
            Self::LiveCall => Shape {
                answer: Answer::of(Output::LiveCall, JSON_TOKENS),
                ..Self::Strict.shape()
            },
            Self::JsonSchema => Shape {
                answer: Answer::of(Output::Json, JSON_TOKENS),
                ..Self::Short.shape()
            },
            Self::Logprobs => Shape {
                connections: 32,
                answer: Answer::of(Output::Logprobs, 100),
                ..Self::Short.shape()
            },
            Self::Reasoning => Shape {
                answer: Answer::of(Output::Reasoned, 80),
                ..Self::Short.shape()
            },
            Self::Image => Shape {
                history: Conversation {
                    image_bytes: 300_000,
                    ..Conversation::NONE
                },
                ..Self::Agent.shape()
            },
            Self::Connect => Shape {
                reconnects: true,
                ..Self::Short.shape()
            },
            Self::Tls => Self::Short.behind_tls(),
            Self::OpenTls => Self::Open.behind_tls(),
            Self::Postgres => Shape {
                uses_postgres: true,
                ..Self::Short.shape()
            },
            Self::Sglang => Self::Long.written_by(Dialect::Sglang),
            Self::Llamacpp => Self::Long.written_by(Dialect::LlamaCpp),
            Self::Ollama => Self::Long.written_by(Dialect::Ollama),
            Self::Sampled => Shape {
                context_length: 65_536,
                ..Self::Agent.shape()
            },
            Self::Counted => Shape {
                context_length: 45_056,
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
                context_length: 4_500_000,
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

    fn behind_tls(self) -> Shape {
        let mut shape = self.shape();
        shape.engine.is_secure = true;
        shape
    }

    fn written_by(self, dialect: Dialect) -> Shape {
        let mut shape = self.shape();
        shape.engine.dialect = dialect;
        shape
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
