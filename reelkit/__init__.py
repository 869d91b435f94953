"""What every stage shares: schemas, episodes, stores, video, the LeRobot format and the training loop."""
