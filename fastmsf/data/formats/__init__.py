"""The files that labelled sets are stored in."""
