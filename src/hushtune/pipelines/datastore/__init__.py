"""Restricted documents that a language model consults, credits and can forget (SILO). It has no DP."""
