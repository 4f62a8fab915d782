"""The pages from which people run a support desk. `rendering` needs no FastAPI, so a replay can use it."""
