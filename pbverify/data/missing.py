"""How tables write that a value is missing."""

import re

MISSING = re.compile(r"|[-–—?.]+|n/?a|<na>|nan|nat|null|\\N|#n/a|#[\w/]+[!?]", re.IGNORECASE)
# These are gaps among numbers, but among words they are words.
NO_NUMBER = re.compile(r"none|nil|missing|unknown|n\.[ad]\.?|[-+]nan|\(null\)", re.IGNORECASE)
# These are words where a file puts them in quotation marks: NA is Namibia, and Na is sodium.
WORD = re.compile(r"NA|[Nn]a|Nan|Nat|[Nn]ull|NULL")
