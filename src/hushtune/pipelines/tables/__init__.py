"""The tables pipeline: synthetic rows, by AIM at one site or FLAIM across many."""
