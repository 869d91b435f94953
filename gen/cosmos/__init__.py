"""What the Cosmos families share: their pipelines in diffusers, our sampler over those, and their memory."""
