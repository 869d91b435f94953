"""Video that is to be labelled: finding its cameras, and the batch entry from which each clip was generated."""
