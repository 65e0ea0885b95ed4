"""The dense layers that the models share. Their names are the checkpoint's."""
