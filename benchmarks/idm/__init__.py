"""The IDM beside one that reads appearance only, in scenes that neither has seen."""
