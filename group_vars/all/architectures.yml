---
# What `lobesctl lock` knows of models. A change here reaches a locked model with `lock --upgrade`.

# The architectures whose layers a config describes in full, each with the values that its configs leave out.
# A name is a pattern for the `model_type` of a config.json, or for the architecture of a GGUF.
shipped_architectures:
  gemma2: {sliding_window_pattern: 2}
  gemma3n*: {sliding_window_pattern: 5}
  gemma3*:
    {sliding_window_pattern: 6, head_dim: 256, num_attention_heads: 8, num_key_value_heads: 4,
     max_position_embeddings: 131072}
  gemma4*: {sliding_window_pattern: 6}
  gemma: {}
  gpt[-_]oss: {sliding_window_pattern: 2}
  cohere2: {sliding_window_pattern: 4}
  llama: {}
  mi[sx]tral*: {}
  ministral*: {}
  qwen[23]*: {}
  deepseek2: {}
  deepseek_v[23]: {}
  kimi_k2: {}
  glm4*: {}
  granite*: {}
  nemotron_h*: {}
  minimax[-_]m2: {}
  olmo*: {}
  phi3: {}
  seed_oss: {}
  smollm3: {}
  gpt2: {}
  "*bert*": {encoder: true}
  mpnet: {encoder: true}

# vLLM's parsers. The first entry that matches and names a parser of that kind wins. `template` lists texts that the
# chat template must hold, since one architecture is tuned to several formats.
shipped_parsers:
  - {architecture: gpt_oss, tool: openai, reasoning: openai_gptoss}
  - {architecture: gemma4*, tool: gemma4, reasoning: gemma4}
  - {architecture: seed_oss, tool: seed_oss, reasoning: seed_oss}
  - {architecture: minimax_m2, tool: minimax_m2, reasoning: minimax_m2}
  - {architecture: step3p5, tool: step3p5, reasoning: step3p5}
  - {architecture: llama4*, tool: llama4_pythonic}
  - {architecture: deepseek_v4, tool: deepseek_v4, reasoning: deepseek_v4}
  - {architecture: deepseek_v32, tool: deepseek_v32, reasoning: deepseek_v3}
  - {architecture: deepseek_v3, template: [<｜tool▁sep｜>, thinking], tool: deepseek_v31, reasoning: deepseek_v3}
  - {architecture: deepseek_v3, template: [<｜tool▁sep｜>], tool: deepseek_v3}
  - {template: [<｜Assistant｜>, </think>], reasoning: deepseek_r1}
  - {template: [<|tool_calls_section_begin|>], tool: kimi_k2}
  - {template: [<|tool_calls_section_begin|>, <think>], reasoning: kimi_k2}
  - {template: ["<tool_call>{function-name}<arg_key>"], tool: glm47, reasoning: glm45}
  - {architecture: glm*, template: [<arg_key>], tool: glm45, reasoning: glm45}
  - {architecture: nemotron_h, template: [<function=, <think>], reasoning: nemotron_v3}
  - {template: [<tool_call>, <function=], tool: qwen3_coder}
  - {architecture: granite*, template: [<tool_call>], tool: granite4}
  - {architecture: granite*, template: [<|tool_call|>], tool: granite}
  - {template: [<tool_call>, arguments], tool: hermes}
  - {architecture: qwen*, template: [enable_thinking], reasoning: qwen3}
  # The prompt itself opens the thought, so the model always thinks.
  - {architecture: qwen*, template: ['assistant\n<think>'], reasoning: deepseek_r1}
  - {template: ["[TOOL_CALLS]"], tool: mistral}
  - {template: ["[TOOL_CALLS]", "[THINK]"], reasoning: mistral}
  - {architecture: llama, template: [<|start_header_id|>, ipython], tool: llama3_json}
