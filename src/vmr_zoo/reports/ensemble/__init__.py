"""One prediction file from several."""
