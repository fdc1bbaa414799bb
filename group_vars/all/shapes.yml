---
# `measured_on` names the cards on which the lobes-cli project ran a budget. Every other budget is only declared.
# stt and tts run where `lobes_audio` is true and the card can run them.
shipped_shapes:
  machine-as-brain:
    measured_on: [spark]
    lanes:
      cortex: {context: 131072, gpu_memory_utilization: 0.30, measured_on: [spark, thor]}
      senses: {context: 32768, gpu_memory_utilization: 0.14}
      <<: &pooling_and_speech
        embedder: {context: 8192, gpu_memory_utilization: 0.06}
        reranker: {context: 8192, gpu_memory_utilization: 0.06}
        stt: {}
        tts: {}
    cards:
      blackwell:
        senses: {gpu_memory_utilization: 0.20}  # the same share as on a Spark would not hold it
  spark-lobe:
    measured_on: [spark]
    lanes:
      cortex: {context: 262144, gpu_memory_utilization: 0.44}
      <<: *pooling_and_speech
  thor-lobe:
    measured_on: [thor]
    lanes:
      senses: {context: 131072, gpu_memory_utilization: 0.30}
      <<: *pooling_and_speech
  thor-worker:
    measured_on: [thor]
    lanes:
      worker: {context: 262144, gpu_memory_utilization: 0.45}
      <<: *pooling_and_speech
  thor-muse:
    lanes:
      muse: {context: 262144, gpu_memory_utilization: 0.55, measured_on: [thor]}
      <<: *pooling_and_speech
    cards:
      blackwell:
        muse: {gpu_memory_utilization: 0.63}
  orin-lobe:
    measured_on: [orin]
    lanes:
      senses: {context: 131072, gpu_memory_utilization: 0.45}
      <<: *pooling_and_speech
  orin-small:
    lanes:
      minor: {}
      <<: *pooling_and_speech
  single-model:
    lanes:
      cortex: {context: 32768, gpu_memory_utilization: 0.60}
    cards:
      spark:
        cortex: {context: 262144, measured_on: [spark]}
      blackwell:
        cortex: {context: 65536, gpu_memory_utilization: 0.85}
      generic:
        cortex: {gpu_memory_utilization: 0.85}
  gateway-only: {}
