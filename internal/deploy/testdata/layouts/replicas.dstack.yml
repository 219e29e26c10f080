type: service
env:
    MODEL: 'example/small'
replicas:
-   count: 1
    commands: ["vllm serve $MODEL --kv-transfer-config '{\"kv_connector\":\"NixlConnector\",\"kv_role\":\"kv_producer\"}'"]
-   count: 1
    commands:
    -   |
        ./watch-gpus &
        vllm serve $MODEL --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_consumer"}'
