# What `dreamreel idm train` reads when it is given no CONFIG. docs/idm.md explains every key.
# It suits any robot: the shapes, names and frame rate come from the dataset.
dataset: sandbox
out: models/idm
backbone: small
steps: 4000
