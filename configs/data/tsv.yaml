# Raw Criteo logs, or TF Model Garden's encoded TSV.
format: tsv
