"""What training the world model and training the IDM have in common."""
