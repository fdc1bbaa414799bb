---
# The programs that serve a lane. docs/engines.md says how one is chosen, and what each field means.
shipped_engines:
  vllm:
    adapter: vllm
    tasks: [generate, embed, rerank]
    runs_on: [gpu]
    shared_memory: true
    environment: vllm
    program: [vllm, serve]
    arguments: ["{model}", "--served-model-name={served_name}", "--max-model-len={context}"]
    env:
      VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS: "0"  # the budgets assume it
    shares: {generate: 0.30, embed: 0.06, rerank: 0.06}
    gauges:
      running: "vllm:num_requests_running"
      waiting: "vllm:num_requests_waiting"
      cache: "vllm:kv_cache_usage_perc"
      output: "vllm:generation_tokens_total"
    reports:
      weights: ['Model loading took (\d+\.?\d*) (GiB)']
      cache:
        - 'Available KV cache memory: (\d+\.?\d*) (GiB)'
        - 'reserved (\d+\.?\d*) (GiB) memory for KV Cache'  # where the lane states it in bytes
        - 'set \((\d+\.?\d*)/[\d.]+\) (GiB) for KV cache'  # on a CPU
  parakeet:
    tasks: [stt]
    runs_on: [gpu]
    shared_memory: true
    memory_gib: 4
    environment: parakeet
    sidecar: stt
    program: [python3, -m, sidecars.stt]
    arguments: [--engine=parakeet, "--model={model}"]
  chatterbox:
    tasks: [tts]
    runs_on: [gpu]
    shared_memory: true
    memory_gib: 4
    environment: chatterbox
    sidecar: tts
    program: [python3, -m, sidecars.tts]
    arguments: [--engine=chatterbox, "--model={model}", "--voices={voices}"]
  transformers:
    adapter: transformers
    tasks: [generate]
    contexts: {generate: 4096}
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
    contexts: {embed: 512, rerank: 512}
    sidecar: pooling
    program: [python3, -m, sidecars.pooling]
    arguments: ["--task={task}", "--model={model}", "--served-model-name={served_name}", "--max-model-len={context}"]
    env: *cpu_env
  whisper:
    tasks: [stt]
    environment: cpu
    sidecar: stt
    program: [python3, -m, sidecars.stt]
    arguments: [--engine=whisper, "--model={model}"]
    env: *cpu_env
  piper:
    tasks: [tts]
    environment: cpu
    sidecar: tts
    program: [python3, -m, sidecars.tts]
    arguments: [--engine=piper, "--model={model}", "--voices={voices}"]
    env: *cpu_env
  llama.cpp:
    adapter: llama_cpp
    tasks: [generate, embed, rerank]
    runs_on: [gpu, cpu]
    images:
      cpu: {name: "ghcr.io/ggml-org/llama.cpp:server", entrypoint: /app/llama-server}
      gpu: {name: "ghcr.io/ggml-org/llama.cpp:server-cuda", entrypoint: /app/llama-server}
      spark: &cuda13 {name: "ghcr.io/ggml-org/llama.cpp:server-cuda13", entrypoint: /app/llama-server}
      blackwell: *cuda13
      thor: {name: "ghcr.io/nvidia-ai-iot/llama_cpp:latest-jetson-thor", entrypoint: llama-server}
      orin: {name: "ghcr.io/nvidia-ai-iot/llama_cpp:latest-jetson-orin", entrypoint: llama-server}
    program: [llama-server]
    flags:
      metrics: true
      no-webui: true
      cache-ram: 1024  # in MiB. Its own 8 GiB of old prompts would be outside every budget.
    cache_variable: LLAMA_CACHE  # outranks any cache that an image names, and spares it a writable home
    shares: {generate: 0.20, embed: 0.03, rerank: 0.03}
    contexts: {generate: 8192, embed: 2048, rerank: 2048}
    gauges:
      running: "llamacpp:requests_processing"
      waiting: "llamacpp:requests_deferred"
      output: "llamacpp:tokens_predicted_total"
    reports:
      total: ['projected to use (\d+) (MiB) of (?:device|host) memory']  # it gives the parts only when it is verbose
    forces_tools: false  # with some chat templates it ignores `tool_choice`

# What a program runs in: an image under `docker`, a virtualenv under `native`.
# One with a `dockerfile` is built on the host from `base`. One without is `base` itself.
shipped_environments:
  gateway:
    {base: python_image, dockerfile: python, package: gateway, imports: [contract], requirements: requirements.txt}
  cpu: {base: python_image, dockerfile: python, package: sidecars, requirements: requirements/cpu.txt}
  parakeet: {base: vllm_image, dockerfile: parakeet, package: sidecars, requirements: requirements/parakeet.txt}
  chatterbox: {base: vllm_image, dockerfile: chatterbox, package: sidecars, requirements: requirements/chatterbox.txt}
  vllm: {base: vllm_image, pins: [vllm==0.31.0]}
  supervisor: {base: python_image, pins: [supervisor==4.3.0]}

shipped_vllm_image: vllm/vllm-openai:v0.31.0-ubuntu2404

# What is known of an image, by the start of its name. `driver` is the oldest NVIDIA driver that it runs on, and
# `set_up` is the script of its own entrypoint, which has to run before any program.
shipped_images:
  vllm/vllm-openai:v0.31.0-ubuntu2404: &cuda13_driver {driver: 580}
  &nightly vllm/vllm-openai@sha256:7c5a10e9a8b3c8642f4d0463a41215176c0dd834b4f0967287c7e3e517cf1be9: *cuda13_driver
  ghcr.io/ggml-org/llama.cpp:server-cuda13: *cuda13_driver
  nvcr.io/nvidia/vllm: {set_up: /opt/nvidia/nvidia_entrypoint.sh}

shipped_image_faults:
  *nightly : >-
    the default vLLM image is a nightly build, which answers 500 to a strict tool schema while thinking is on, and is
    too old for Codex. `lobes_edition: 2` moves to a release of vLLM, and restarts the lanes.
