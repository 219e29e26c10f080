resources:
  - ../base
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: prefill
      spec:
        template:
          spec:
            containers:
              - name: modelserver
                env:
                  - name: ZONE
                    value: a
  - target: {kind: Deployment, name: decode}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            containers:
              - name: modelserver
                args: [example/small]
