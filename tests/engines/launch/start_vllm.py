"""Runs the `vllm` command without Triton, which vLLM demands on x86 and `vllm_worker` never uses."""

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum

# vLLM's child processes import this file too, and need the same change.
CpuPlatform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)

if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    main()
