"""From a config to its training, evaluation and test rows."""
