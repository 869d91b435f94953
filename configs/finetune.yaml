# A miniature from nothing; or, with base set to a Cosmos card, a LoRA for it. See docs/finetuning.md.
dataset: sandbox
out: models/world
base: miniature
steps: 3000
