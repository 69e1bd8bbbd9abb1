"""Federation: sites that keep their own data, and a coordinator that learns only what they release."""
