"""The dense layers that the models share. Their attribute names are the checkpoint's."""
