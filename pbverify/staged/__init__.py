"""The staged start: a bound for any training, with the Gaussian start handed out in instalments.

A bound rests on `instalments`, `run` and `guess`, which docs/staged.md proves correct. The loops
only train, and `survey` and `tuning` only choose settings, so a fault in them can only loosen it.
"""
