"""Certificates for people to read: an HTML page that works offline, LaTeX, and plots."""
