type: service
name: chat
image: example/sglang:1
fleets: [gpus, {name: spare}]
env:
  - HF_TOKEN
  - MODEL=example/small # the model

groups:
  - router: {type: sglang}
    commands:
      - smg launch --pd-disaggregation --prefill-policy round_robin
  - replicas: 2
    commands:
      - pip install sglang_router
      # The server
      - |
        python -m sglang.launch_server --model-path $MODEL \
          --disaggregation-mode prefill --disaggregation-transfer-backend nixl
    resources:
      gpu: L40S:1
  - commands:
      - export MODE=decode
      - >
        python -m sglang.launch_server --model-path $MODEL
        --disaggregation-mode=$MODE --disaggregation-transfer-backend=nixl
port: 8000
