bank: true
length: 6.0
postprocessor: null
sentence_dim: null
text_dim: 6
top_k: 5
video_dim: 10
