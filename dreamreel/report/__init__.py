"""Things to look at: tables, plots, the page of a run and the page that compares policies."""
