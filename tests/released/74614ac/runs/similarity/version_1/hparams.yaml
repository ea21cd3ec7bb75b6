level: 0.25
nms_threshold: 0.7
postprocessor: null
smoothing: 0.15
text_dim: 6
top_k: 10
video_dim: 6
