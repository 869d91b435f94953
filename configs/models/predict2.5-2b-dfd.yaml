# Cosmos-Predict2.5 2B, distilled to 4 steps by the authors of Data-Forcing Distillation (DFD), and tuned to no robot.
# NVIDIA's folder gives the VAE and the text encoder. The student is published only at this size.
family: predict2.5
weights: hf://nvidia/Cosmos-Predict2.5-2B
revision: diffusers/base/post-trained
checkpoint: hf://csusupergear/cosmos_i2v_checkpoints/cosmos_dfd_checkpoints/0000040.net_model.zip
width: 1280
height: 704
frames: 81
tiles: grid
fps: 16
max_context: 1
steps: 4
solver: euler
times: [0.999, 0.937, 0.833, 0.624]
guidance: 0
context_time: 0
prompt_template: "The robot arm is performing a task. {task}"
