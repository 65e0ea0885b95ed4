"""One file a case. Each imports its frameworks only inside its contenders."""
