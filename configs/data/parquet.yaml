# Raw tokens or encoded ids, one column a feature. List columns are bags.
format: parquet
