type: task
groups:
  - commands:
      - smg launch --prefill http://${{ groups[1].nodes[0].IP_ADDRESS }}:8000 --decode http://${{ groups[2].nodes[0].IP_ADDRESS }}:8000
  - name: prefill
    commands: [./serve.sh]
  - name: decode
    commands:
      - ./serve.sh &
      - wait
