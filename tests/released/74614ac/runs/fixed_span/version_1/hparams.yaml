objective: R1@0.5
steps: 40
top_k: 10
