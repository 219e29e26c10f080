servingEngineSpec:
  modelSpec:
    - name: first
      repository: lmcache/vllm-openai
      lmcacheConfig: {enabled: true, kvRole: kv_producer}
    - name: second
      repository: lmcache/vllm-openai
      env:
        - name: A
          value: b
      lmcacheConfig:
        kvRole: kv_consumer
