"""The diffusion model behind Cosmos and the miniature: transformer, solvers, loss and VAE."""
