#!/bin/bash
#SBATCH --nodes=1
set -euo pipefail
MODEL=${MODEL:-example/small}
export NOTE="naïve # text"

# The prefill server.
CUDA_VISIBLE_DEVICES=0 vllm serve "$MODEL" --port 8100 \
  --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}' &
start() {
  CUDA_VISIBLE_DEVICES=1 vllm serve "$MODEL" --port 8200 \
    --kv-transfer-config "{\"kv_connector\": \"NixlConnector\", \"kv_role\": \"kv_both\"}" > decode.log &
}
start
python toy_proxy_server.py --prefiller-port 8100 --decoder-port 8200
