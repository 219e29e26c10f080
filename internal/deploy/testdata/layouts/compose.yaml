x-gpu: &gpu
  image: example/vllm
services:
  prefill-proxy:
    image: example/nginx
  prefill-0:
    <<: *gpu
    environment:
      - TOKEN
  gpu1:
    <<: *gpu
    command: >
      python3 -m dynamo.vllm --model ${MODEL:-example/small}
      --is-decode-worker
