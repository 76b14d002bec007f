"""The kinds of run: what `certify` asks of each, and how each answers."""
