"""`hushtune audit`: tests of the privacy claim on made-up data."""
