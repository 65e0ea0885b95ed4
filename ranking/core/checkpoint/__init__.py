"""A model's tensors: their initial values, their places among workers, and their files."""
