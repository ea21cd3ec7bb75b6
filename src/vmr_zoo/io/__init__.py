"""Stored models: checkpoints, saved folders, older formats, and other code bases' checkpoints."""
