"""The nightly job: its file, its run folders and what goes into them."""
