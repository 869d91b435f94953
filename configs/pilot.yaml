# A first look: two short rollouts. docs/running.md explains every key.
dataset: sandbox
model: sandbox
idm: sandbox
out: runs/pilot
entries: 2
start: first
chunks: 3
stop: never
context: 1
sampler: exact
