"""Running work on Ray. This is the only package that imports it, and it knows no kind of job or record."""
