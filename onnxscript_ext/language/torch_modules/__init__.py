"""A ``torch.nn.Module`` as a function. Nothing here imports PyTorch: its user has."""
