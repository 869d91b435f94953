"""The LeRobot dataset format, read and written without lerobot itself."""
