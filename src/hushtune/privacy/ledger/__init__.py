"""Each data set's cap, charges and releases, in SQLite. All of its SQL is here."""
