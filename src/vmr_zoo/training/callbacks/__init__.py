"""What a run says and writes as it goes."""
