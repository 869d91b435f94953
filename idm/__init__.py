"""The inverse dynamics model: state and action from video, how it is trained, and how well it does."""
