"""The second opinion, on SymPy and mpmath. It shares the parsed rule with the rest, and no more."""
