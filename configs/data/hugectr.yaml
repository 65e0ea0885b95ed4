# HugeCTR's .bin files: rows of an int32 label, float32 dense values and int32 ids, with no header.
format: hugectr
