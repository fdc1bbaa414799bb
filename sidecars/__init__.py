"""Small model servers for what vLLM does not cover: speech, and pooling on a CPU."""
