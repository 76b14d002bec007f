"""The staged start: a Gaussian start handed out in instalments, for training of any kind."""
