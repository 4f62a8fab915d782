"""The inspector's pages. `rendering` needs no FastAPI, so that `tembory replay` can use it too."""
