# Decode is what stands beside prefill, and the flags are in a variable.
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata: {name: served}
spec:
  router:
    scheduler:
      template:
        containers:
          - name: main
  template:
    containers:
      - name: main
        env:
          - name: VLLM_ADDITIONAL_ARGS
            value: "--kv_transfer_config '{\"kv_connector\":\"NixlConnector\",\"kv_role\":\"kv_both\"}'"
  prefill:
    template:
      containers:
        - name: main
---
apiVersion: ome.io/v1beta1
kind: ServingRuntime
metadata: {name: runtime}
spec:
  engineConfig:
    runner:
      image: example/llm
      command: [python3, -m, dynamo.trtllm, --disaggregation-mode, prefill]
  decoderConfig:
    leader:
      runner: {name: ome-container, image: example/llm}
  routerConfig:
    runner:
      image: example/sglang
      command: [python3, -m, sglang_router.launch_router, --pd-disaggregation]
---
apiVersion: example.org/v1
kind: NotInventedYet
metadata: {name: future}
spec:
  stages:
    - name: prefill
      head:
        pod: {containers: [{name: engine, image: example/llm}]}
      tail:
        pod: {containers: [{name: engine, image: example/llm}]}
    - name: decode
      head:
        pod:
          containers:
            - name: engine
              image: example/llm
---
apiVersion: v1
kind: ConfigMap
metadata: {name: scripts}
data:
  start-decode.sh: |
    #!/bin/sh
    exec vllm serve example/small
