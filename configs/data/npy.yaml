# MLPerf's day_D_dense.npy, day_D_labels.npy, and day_D_sparse.npy or day_D_sparse_multi_hot.npz.
format: npy
