# What `dreamreel finetune` reads when it is given no CONFIG. docs/finetuning.md explains every key.
dataset: sandbox
out: models/world
base: miniature
steps: 3000
