name: deepfm
