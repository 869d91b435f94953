# An IDM for the heldout schema or any other: shapes, names and rate come from the dataset. See docs/idm.md.
dataset: sandbox
out: models/idm
backbone: small
steps: 4000
