"""Encoding, decoding and copying video and images."""
