---
# Where the first release's defaults differ from the other files here. A host has these until it says `lobes_edition: 2`,
# because each change would restart a lane that may be serving well. Null removes a field.
shipped_first_edition:
  # A nightly build of vLLM 0.23.1, on which the budgets were measured.
  vllm_image: vllm/vllm-openai@sha256:7c5a10e9a8b3c8642f4d0463a41215176c0dd834b4f0967287c7e3e517cf1be9
  images:
    nvcr.io/nvidia/vllm: {set_up: null}
  cards:
    thor: {gpu: reservation}
  shapes:
    single-model: {cards: {generic: null}}
    thor-muse: {cards: {blackwell: null}}
  models:
    Qwen/Qwen3.5-4B: {reasoning_parser: null, flags: {max-num-seqs: null}}
    mmangkad/Qwen3.6-27B-NVFP4: {reasoning_parser: null}
    nvidia/Qwen3-32B-NVFP4: {reasoning_parser: null}
    nvidia/Qwen3-14B-NVFP4: {reasoning_parser: null}
