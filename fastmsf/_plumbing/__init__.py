"""Small things that every part may use. Each module imports only what it needs, so this loads no torch."""
