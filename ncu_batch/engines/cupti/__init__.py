"""The cupti engine: a library inside the program (`inject/native`) lists, labels and counts in one start."""
