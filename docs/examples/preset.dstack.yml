type: preset
name: llama-pd
repo: meta-llama/Llama-3.2-3B-Instruct

input_tokens: 10000
output_tokens: 512
concurrency: 16
max_ttft: 1000
min_context_length: 32768
trials: 3

prompt: |
  Serve prefill and decode from separate nodes, on four L40S.
