"""Ours beside its peers, in one run. Peers are imported only here."""
