"""Runs SGLang's server with forced text. Its child processes import this file too."""

import os
import runpy
import sys
from types import SimpleNamespace

import torch
from forced_text import ForcedText, favour


def declare_torchvision_operators():
    """PyPI's torchvision cannot load its operators into conda-forge's PyTorch, and so not import."""
    for name in ("nms", "qnms"):
        schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        torch.library.define(f"torchvision::{name}", schema)


def add_forced_text():
    from sglang.srt.managers.tp_worker import TpModelWorker
    from sglang.srt.model_executor.model_runner import ModelRunner

    forced_text = ForcedText(os.environ["MODEL_FOLDER"])
    forward, sample = TpModelWorker.forward_batch_generation, ModelRunner.sample
    requests = []

    def forward_and_note_requests(worker, batch, *args, **kwargs):
        requests[:] = batch.reqs
        return forward(worker, batch, *args, **kwargs)

    def sample_forced(runner, output, *args, **kwargs):
        for logits, request in zip(output.next_token_logits, requests, strict=False):
            if not hasattr(request, "forced_tokens"):
                request.forced_tokens = forced_text.tokens(request.origin_input_ids)
            favour(logits, request.forced_tokens, len(request.output_ids))
        return sample(runner, output, *args, **kwargs)

    TpModelWorker.forward_batch_generation = forward_and_note_requests
    ModelRunner.sample = sample_forced


declare_torchvision_operators()
# SGLang imports this GPU kernel from vLLM, and never calls it on a CPU.
sys.modules["vllm._custom_ops"] = SimpleNamespace(rotary_embedding=None)
if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
else:
    add_forced_text()
