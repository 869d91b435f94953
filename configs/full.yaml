# The full job: 1,440 rollouts of up to 5 chunks each. docs/running.md explains every key.
dataset: sandbox
model: sandbox
idm: sandbox
out: runs/full
entries: 1440
start: spread
chunks: 5
stop: done
context: 1
sampler: exact
