"""The index, the searcher, the server and its page. The public names are those of `vmr_zoo.video`."""
