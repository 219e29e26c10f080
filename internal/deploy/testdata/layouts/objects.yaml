# Two kinds, and things that are no worker
apiVersion: v1
kind: Service
metadata: {name: decode}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: first
spec:
  template:
    metadata:
      labels:
        llm-d.ai/role: prefill
    spec:
      containers:
      - name: metrics
        image: example/exporter
      - name: server
        image: example/vllm
        env:
        - {name: NOTE, value: "naïve # text"}
        # - name: UCX_LOG_LEVEL
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: second
spec:
  leaderWorkerTemplate:
    leaderTemplate:
      spec:
        initContainers:
          - name: routing-proxy
            image: example/sidecar
        containers:
          - name: head
            image: example/llm
            command: [sh, -c]
            args:
              - |
                vllm serve m --enable-chunked-prefill --kv-role=kv_consumer
    workerTemplate:
      spec:
        containers:
          - name: follower
            image: example/llm
