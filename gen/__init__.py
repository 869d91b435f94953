"""World models: the chain, the sampler, the Cosmos families and the miniature, and how each is tuned."""
