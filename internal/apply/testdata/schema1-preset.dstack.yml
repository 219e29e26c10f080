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

  [kvtune]
  In every PD trial that uses NIXL over TCP, run the line for each worker's role before its server starts, and keep the lines in the final service.
  Prefill workers:
  export UCX_TCP_PORT_RANGE=40000-40031
  Decode workers:
  export UCX_TCP_PORT_RANGE=40000-40031
  KV moved at 0.290 Gbit/s with these settings (basis modelled).
  One request moves 218.75 MiB of KV: 6237 ms at 0.294 Gbit/s. That misses the TTFT cap of 1000 ms, which needs 1.84 Gbit/s even if prefill took no time. This is one transfer alone (basis modelled, without the NIXL setting).
  Also, on decode workers, put {"num_threads":8,"ucx_backend_params":{"split_batch_size":"3"}} in the kv_connector_extra_config of --kv-transfer-config (release not verified); it gave 1.92 Gbit/s, against 0.290 Gbit/s without it.
  These did not help, or were not tried: segment size (no effect); direct copy (RNDV_SCHEME=put_zcopy: no effect beyond noise (1.00x); UCX_TCP_PUT_ENABLE applies only to writes from host memory; the pipelined path can be measured only on a GPU).
  [/kvtune]
