---
# The programs that serve a lane. A lane gets the first engine that does its task on its card, unless its model names one.
# The planner fills in the {fields} of `arguments`.
shipped_engines:
  vllm:
    tasks: [generate, embed, rerank]
    gpu: true
    environment: vllm
    program: [vllm, serve]
    arguments: ["{model}", "--served-model-name={served_name}", "--max-model-len={context}"]
    env:
      VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS: "0"  # the budgets assume it
  parakeet:
    tasks: [stt]
    gpu: true
    memory_gib: 4
    environment: parakeet
    program: [python3, -m, sidecars.stt]
    arguments: [--engine=parakeet, "--model={model}"]
  chatterbox:
    tasks: [tts]
    gpu: true
    memory_gib: 4
    environment: chatterbox
    program: [python3, -m, sidecars.tts]
    arguments: [--engine=chatterbox, "--model={model}", "--voices={voices}"]
  transformers:
    tasks: [generate]
    environment: cpu
    program: [transformers, serve]
    arguments: ["{model}", --device=cpu, --dtype=float32, "--max-model-len={context}"]
    env: &cpu_env
      HF_HUB_OFFLINE: "1"  # a deploy has fetched the weights
      HF_HUB_DISABLE_PROGRESS_BARS: "1"
      OMP_WAIT_POLICY: PASSIVE  # lanes share the cores, so an idle one must not spin
  pooling:
    tasks: [embed, rerank]
    environment: cpu
    program: [python3, -m, sidecars.pooling]
    arguments: ["--task={task}", "--model={model}", "--served-model-name={served_name}", "--max-model-len={context}"]
    env: *cpu_env
  whisper:
    tasks: [stt]
    environment: cpu
    program: [python3, -m, sidecars.stt]
    arguments: [--engine=whisper, "--model={model}"]
    env: *cpu_env
  piper:
    tasks: [tts]
    environment: cpu
    program: [python3, -m, sidecars.tts]
    arguments: [--engine=piper, "--model={model}", "--voices={voices}"]
    env: *cpu_env

# What a program runs in: an image under `docker`, a virtualenv under `native`.
# One with a `dockerfile` is built on the host from `base`. One without is `base` itself.
shipped_environments:
  gateway: {base: python, dockerfile: python, package: gateway, imports: [contract], requirements: requirements.txt}
  cpu: {base: python, dockerfile: python, package: sidecars, requirements: requirements/cpu.txt}
  parakeet: {base: vllm, dockerfile: parakeet, package: sidecars, requirements: requirements/parakeet.txt}
  chatterbox: {base: vllm, dockerfile: chatterbox, package: sidecars, requirements: requirements/chatterbox.txt}
  vllm: {base: vllm, pins: [vllm==0.31.0]}
  supervisor: {base: python, pins: [supervisor==4.3.0]}

# The budgets were measured on this image, a nightly build of vLLM 0.23.1.
shipped_vllm_image: &measured vllm/vllm-openai@sha256:7c5a10e9a8b3c8642f4d0463a41215176c0dd834b4f0967287c7e3e517cf1be9

shipped_image_faults:
  *measured : >-
    the default vLLM image answers 500 to a strict tool schema while thinking is on.
    `lobes_vllm_image: vllm/vllm-openai:v0.31.0-ubuntu2404` mends that, but its budgets are unmeasured.
