---
# The planner reads this folder itself and merges an inventory over it. The names start with
# `shipped_` because a `lobes_` variable set here would beat a user's own group variables.

# Clients rely on these names and this order. Lanes also start in this order.
shipped_roles:
  cortex:
    backend: primary
    also: [main, hard]
    task: generate
    path: /v1/chat/completions
    model: sakamakismile/Qwen3.6-27B-Text-NVFP4-MTP
    responsibilities: [reasoning, deciding, planning, tool_use, code_repo_actions, validation, final_authority]
  senses:
    backend: multimodal
    also: [normal]
    task: generate
    path: /v1/chat/completions
    model: coolthor/gemma-4-12B-it-NVFP4A16
    responsibilities: [intake, normalize_input, classify_intent, prepare_context_packet, speak_back]
    forbidden_responsibilities: [final_decision, repo_action, security_decision]
  muse:
    backend: muse
    optional: true
    task: generate
    path: /v1/chat/completions
    model: nvidia/Gemma-4-31B-IT-NVFP4
    responsibilities:
      [creative_generation, long_form_writing, ideation, style_variation, divergent_second_opinion, tool_use]
    forbidden_responsibilities: [final_decision, repo_action, security_decision]
  worker:
    backend: worker
    optional: true
    task: generate
    path: /v1/chat/completions
    model: unsloth/Qwen3.6-35B-A3B-NVFP4
    responsibilities:
      [execution, ground_work, bulk_transform, drafting, image_understanding, video_understanding, tool_use, repo_action]
    forbidden_responsibilities: [final_decision, security_decision]
  embedder:
    backend: embed
    task: embed
    path: /v1/embeddings
    model: Qwen/Qwen3-Embedding-0.6B
    responsibilities: [vectorization, memory_retrieval_input]
  reranker:
    backend: rerank
    task: rerank
    path: /v1/rerank
    model: Qwen/Qwen3-Reranker-0.6B
    responsibilities: [retrieval_ordering, relevance_refinement]
  stt:
    backend: stt
    task: stt
    path: /v1/audio/transcriptions
    model: nvidia/parakeet-tdt-0.6b-v2
    responsibilities: [transcribe, audio_input_to_text]
    responsibilities_when_loaded: [realtime_vad_session]
  tts:
    backend: tts
    task: tts
    path: /v1/audio/speech
    model: ResembleAI/chatterbox
    responsibilities: [speech_output, synthesize]

# Lanes without a role, which a host adds by naming them. Both were only ever run on this image.
shipped_spare_lanes:
  minor:
    backend: minor
    also: [cheap]
    task: generate
    model: Qwen/Qwen3.5-4B
    context: 32768
    gpu_memory_utilization: 0.10
    image: &vendor_image nvcr.io/nvidia/vllm:26.04-py3
  fallback:
    backend: fallback
    task: generate
    model: RedHatAI/Mistral-Small-3.2-24B-Instruct-2506-NVFP4
    context: 32768
    gpu_memory_utilization: 0.35
    image: *vendor_image

# Low to high, each with its lane.
shipped_tiers: {minor: minor, multimodal: senses, worker: worker, muse: muse, main: cortex}
