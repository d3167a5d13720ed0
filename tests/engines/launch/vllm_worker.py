"""A stand-in worker for vLLM, whose wheel has no CPU kernels: the forward pass and the sampler.

It implements internal interfaces, so a new release of vLLM may need changes here.
"""

import numpy as np
import torch
from forced_text import ForcedText, favour
from llama_model import LlamaModel
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, LogprobsLists, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

CACHE_BYTES = 1 << 29


class Sequence:
    def __init__(self, request, forced_tokens):
        self.tokens = list(request.prefill_token_ids)
        self.prompt_length = len(request.prompt_token_ids)
        self.blocks = list(request.block_ids[0])
        self.computed = request.num_computed_tokens
        self.parameters = request.sampling_params
        self.forced_tokens = forced_tokens
        self.generator = torch.Generator()
        if self.parameters.seed is None:
            self.generator.seed()
        else:
            self.generator.manual_seed(self.parameters.seed)

    def run(self, model, count, block_size):
        end = self.computed + count
        slots = torch.tensor(self.blocks)[:, None] * block_size + torch.arange(block_size)
        self.logits = model.next_logits(self.tokens[self.computed : end], slots.flatten()[:end])
        self.computed = end

    def sample(self, grammar_mask):
        """Gives the next token, or none while part of the prompt is still to run."""
        if self.computed < len(self.tokens):
            return []
        logits = self.adjusted_logits()
        if grammar_mask is not None:
            allowed = np.unpackbits(grammar_mask.view(np.uint8), bitorder="little")[: len(logits)]
            logits[torch.from_numpy(allowed == 0)] = -torch.inf
        self.tokens.append(self.draw(logits))
        return self.tokens[-1:]

    def adjusted_logits(self):
        parameters, output = self.parameters, self.tokens[self.prompt_length :]
        logits = self.logits.clone()
        favour(logits, self.forced_tokens, len(output))
        for token, bias in (parameters.logit_bias or {}).items():
            logits[token] += bias
        if len(output) < parameters.min_tokens:
            logits[list(parameters.all_stop_token_ids)] = -torch.inf
        seen, penalty = list(set(self.tokens)), parameters.repetition_penalty
        logits[seen] *= torch.where(logits[seen] > 0, 1 / penalty, penalty)
        counts = torch.bincount(torch.tensor(output, dtype=torch.long), minlength=len(logits))
        logits -= parameters.frequency_penalty * counts + parameters.presence_penalty * (counts > 0)
        return logits

    def draw(self, logits):
        parameters = self.parameters
        if parameters.temperature == 0:
            return int(logits.argmax())
        weights, order = (logits / parameters.temperature).softmax(-1).sort(descending=True)
        weights[weights < parameters.min_p * weights[0]] = 0
        if parameters.top_k > 0:
            weights[parameters.top_k :] = 0
        weights /= weights.sum()
        weights[weights.cumsum(0) - weights >= parameters.top_p] = 0
        return int(order[torch.multinomial(weights, 1, generator=self.generator)])


def logprobs(sequences):
    """Each sequence's last token and then its likeliest ones, if any sequence wants them."""
    wanted = [it.parameters.logprobs for it in sequences if it.parameters.logprobs is not None]
    if not wanted:
        return None
    every = torch.stack([it.logits for it in sequences]).log_softmax(-1)
    chosen = torch.tensor([it.tokens[-1:] for it in sequences])
    tokens = torch.cat([chosen, every.topk(max(wanted)).indices], 1)
    ranks = (every >= every.gather(-1, chosen)).sum(-1)
    return LogprobsLists(tokens.int().numpy(), every.gather(-1, tokens).numpy(), ranks.numpy())


class Worker(WorkerBase):
    def init_device(self):
        self.device = torch.device("cpu")
        self.sequences = {}

    def load_model(self, **_):
        self.model = LlamaModel(self.model_config.model, self.model_config.hf_config)
        self.forced_text = ForcedText(self.model_config.model)

    def get_kv_cache_layer_configs(self):
        spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=self.model.config.num_key_value_heads,
            head_size=self.model.head_size,
            dtype=torch.float32,
        )
        layers = range(self.model.config.num_hidden_layers)
        return {f"model.layers.{it}.attn": FullAttentionManager.layer_config(spec) for it in layers}

    def initialize_from_config(self, config):
        self.model.allocate_cache(config.num_blocks * self.cache_config.block_size)

    @torch.inference_mode()
    def execute_model(self, step):
        self.update_sequences(step)
        if not step.total_num_scheduled_tokens:
            return EMPTY_MODEL_RUNNER_OUTPUT
        self.batch = {name: self.sequences[name] for name in step.num_scheduled_tokens}
        for name, count in step.num_scheduled_tokens.items():
            self.batch[name].run(self.model, count, self.cache_config.block_size)
        # vLLM takes this to mean that it should call `sample_tokens`.
        return None

    def update_sequences(self, step):
        for name in (*step.finished_req_ids, *(step.preempted_req_ids or ())):
            self.sequences.pop(name, None)
        for request in step.scheduled_new_reqs:
            forced_tokens = self.forced_text.tokens(request.prompt_token_ids)
            self.sequences[request.req_id] = Sequence(request, forced_tokens)
        known = step.scheduled_cached_reqs
        for name, blocks, computed in zip(
            known.req_ids, known.new_block_ids, known.num_computed_tokens, strict=True
        ):
            self.sequences[name].computed = computed
            if blocks:
                self.sequences[name].blocks += blocks[0]

    @torch.inference_mode()
    def sample_tokens(self, grammar):
        masks = {}
        if grammar:
            names = grammar.structured_output_request_ids
            masks = dict(zip(names, grammar.grammar_bitmask, strict=False))
        sampled = [sequence.sample(masks.get(name)) for name, sequence in self.batch.items()]
        return ModelRunnerOutput(
            req_ids=list(self.batch),
            sampled_token_ids=sampled,
            logprobs=logprobs(self.batch.values()),
            prompt_logprobs_dict={},
        )

    def get_supported_tasks(self):
        return ("generate",)

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def determine_available_memory(self):
        return CACHE_BYTES

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def get_kv_connector_handshake_metadata(self):
        return None

    def take_draft_token_ids(self):
        return None

    def reset_mm_cache(self):
        pass

    def reset_encoder_cache(self):
        pass
