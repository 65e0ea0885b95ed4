"""A private Ray, and every use of Ray that is not its public API."""
