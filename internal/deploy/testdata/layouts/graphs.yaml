apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata:
  name: older
spec:
  envs:
    - name: DYN_LOG
      value: info
  services:
    Front:
      componentType: frontend
    Reader:
      componentType: worker
      subComponentType: prefill
      extraPodSpec:
        mainContainer:
          image: example/runtime
          env:
            - name: A
              value: b
    Writer:
      componentType: worker
      subComponentType: decode
      extraPodSpec:
        mainContainer:
          image: example/runtime
---
apiVersion: nvidia.com/v1beta1
kind: DynamoGraphDeployment
metadata:
  name: newer
spec:
  components:
  - name: reader
    podTemplate:
      spec:
        containers:
        - image: example/runtime
          name: main
    type: prefill
  - name: writer
    podTemplate:
      spec:
        containers:
        - image: example/runtime
          name: main
        - image: example/logs
          name: logs
    type: decode
